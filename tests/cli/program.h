// The built program, kept away from the network and from the user's own cache.
#pragma once

#include "tests/runtime/scripted_model.h"
#include "tests/support/mentions.h"
#include "tests/support/process.h"

namespace kerf::test {

class ProgramTest : public ::testing::Test {
protected:
    Command command(Arguments arguments) const {
        arguments.insert(arguments.begin(), KERF_PROGRAM);
        return {arguments, {{"HOME", home_.path()}, {"HF_HUB_OFFLINE", "1"}, {"TERM", "xterm"}, {"NO_COLOR", "1"}}};
    }

    // `kerf NAME MODEL ...` on the CPU, so that stderr holds no warning about this machine's cards.
    Command on(const ScriptedModel& model, const char* name, Arguments arguments = {}) const {
        arguments.insert(arguments.begin(), {name, model.path(), "--devices", "cpu"});
        return command(arguments);
    }

    TempFolder home_;
    ScriptedModel model_;
};

// Succeeds for that status, nothing on stdout, and on stderr one message that holds every one of `words`.
inline ::testing::AssertionResult refused(const Outcome& outcome, int status,
                                          std::initializer_list<std::string_view> words) {
    const size_t start = outcome.err.find("kerf: ");
    const bool last_line = start != std::string::npos && outcome.err.find('\n', start) == outcome.err.size() - 1;
    const bool first = start == 0 || outcome.err.starts_with("warning: ");
    if (outcome.status != status || !outcome.out.empty() || !last_line || !first)
        return ::testing::AssertionFailure() << outcome;
    return mentions(outcome.err.substr(start), words);
}

// How the line on stderr reports the prompt's length.
inline std::string prompt_size(const std::vector<std::pair<std::string, std::string>>& messages) {
    return text("prompt {} tokens", ScriptedModel::prompt(messages).size());
}

}  // namespace kerf::test
