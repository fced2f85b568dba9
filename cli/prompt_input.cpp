#include "cli/prompt_input.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/descriptors.h"
#include "base/os/files.h"
#include "cli/line_editor.h"
#include "cli/terminal.h"
#include "runtime/text/tokenizer.h"

namespace kerf::cli {
namespace {

constexpr int kSilentWaitMilliseconds = 3000;

}  // namespace

std::string read_piped_text(size_t limit) {
    // A parent may lend its stdin by accident, and never write to it.
    if (!await_standard_input(kSilentWaitMilliseconds))
        note("waiting for text on stdin; if there will be none, add </dev/null");
    return read_standard_input(limit);
}

std::string read_prompt(const PromptSources& sources) {
    const bool file_is_stdin = sources.file && (sources.file == "-" || is_standard_input(*sources.file));
    std::vector<std::string> parts;
    if (is_terminal(stdin)) {
        if (file_is_stdin) parts.push_back(LineEditor().read_to_end());
    } else if (std::ranges::none_of(sources.image_files, is_standard_input)) {
        parts.push_back(read_piped_text(Tokenizer::kMaxTextBytes));
    }
    if (sources.file && !file_is_stdin) parts.push_back(read_text_file(*sources.file, Tokenizer::kMaxTextBytes));
    // The question alone would get an answer that seems to be about the file.
    if (sources.file && (parts.empty() || parts.back().empty()))
        throw Error(Status::invalid_argument, "the prompt in {} is empty", file_is_stdin ? "stdin" : *sources.file);
    if (sources.argument) parts.push_back(*sources.argument);

    std::string prompt;
    for (const std::string& part : parts) {
        if (!sources.raw && !prompt.empty() && !part.empty()) prompt += prompt.ends_with('\n') ? "\n" : "\n\n";
        prompt += part;
    }
    if (prompt.empty()) throw Error(Status::invalid_argument, "the prompt is empty");
    return prompt;
}

}  // namespace kerf::cli
