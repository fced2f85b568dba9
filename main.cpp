#include <algorithm>
#include <new>

#include "base/os/bus_error_handler.h"
#include "base/os/descriptors.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/terminal.h"
#include "cli/wording.h"

namespace {

using namespace kerf;
using namespace kerf::cli;

struct Command {
    const char* name;
    void (*function)(Flags&);
    const char* summary;
};

constexpr Command kCommands[] = {
    {"run", run, "Stream one reply to a prompt"},
    {"chat", chat, "Hold a conversation in the terminal"},
    {"serve", serve, "Serve the OpenAI API over HTTP"},
    {"plan", plan, "Show what would be loaded where, without loading it"},
    {"pull", pull, "Download a model from Hugging Face"},
    {"devices", devices, "List the devices"},
    {"bench", bench, "Measure prefill and decode speed"},
    {"perplexity", perplexity, "Measure perplexity over a text"},
    {"tokenize", tokenize, "Print the token ids of a text or a conversation"},
    {"logits", logits, "Write the logits at every position to a .npy file"},
};

std::string overview() {
    std::string out = "kerf runs language models as they are published.\n\nUsage: kerf COMMAND [OPTIONS]\n\n";
    for (const Command& command : kCommands) out += text("  {:12}{}\n", command.name, command.summary);
    return out + "\n`kerf COMMAND --help` lists a command's options.\n";
}

int fail(int status, std::string_view message) {
    print(text("kerf: {}\n", abridged(with_flags(message))), stderr);
    return status;
}

int dispatch(const std::string& name, const std::vector<std::string>& arguments) {
    if (name == "--help" || name == "-h" || name == "help" || name == "--version") {
        print(name == "--version" ? "kerf " KERF_VERSION "\n" : overview());
        return 0;
    }
    const auto* command =
        std::find_if(std::begin(kCommands), std::end(kCommands), [&](const Command& c) { return name == c.name; });
    if (command == std::end(kCommands)) return fail(2, text("there is no command '{}'; see `kerf --help`", name));
    try {
        Flags flags(name, command->summary, arguments);
        command->function(flags);
    } catch (const HelpShown&) {
        return 0;
    } catch (const UsageError& error) {
        // The hint replaces the error, which for -ngl would be about the value "gl" of -n.
        return fail(2, text("{}; see `kerf {} --help`", foreign_flag_hint(arguments).value_or(error.what()), name));
    }
    return 0;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only writing to stdout throws
    occupy_standard_descriptors();
    const BusErrorHandler for_mapped_files;
    try {
        if (argc >= 2) return dispatch(argv[1], {argv + 2, argv + argc});
        print(overview(), stderr);
        return 2;
    } catch (const std::bad_alloc&) {
        return fail(1, "out of host memory; close other programs, or lower --ctx");
    } catch (const std::exception& error) {
        return fail(1, error.what());
    }
}
