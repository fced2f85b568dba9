// The text that a command is given.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kerf::cli {

// All of stdin, which is no terminal. If that stays silent, a note says what the command is waiting for.
std::string read_piped_text(size_t limit);

struct PromptSources {
    std::optional<std::string> argument, file;
    std::vector<std::string> image_files;  // one of which may be stdin
    bool raw = false;
};

// What is piped in, then the file, then the argument: those that there are, with a blank line between them unless the
// prompt is raw.
std::string read_prompt(const PromptSources& sources);

}  // namespace kerf::cli
