// The commands of a chat: recognising, listing and completing them.
#pragma once

#include "cli/flags.h"
#include "cli/line_editor.h"

namespace kerf::cli {

struct SlashCommand {
    enum class Kind : uint8_t {
        system,
        set,
        file,
        image,
        retry,
        go_on,
        undo,
        clear,
        save,
        load,
        export_to,
        tokens,
        help,
        exit,
    };

    Kind kind;
    std::string argument;
};

// Nothing for a message, such as "/etc/fstab is empty" or several pasted lines. Throws Status::invalid_argument for a
// command that does not exist, or that lacks its argument or takes none.
std::optional<SlashCommand> parse_slash_command(const std::string& line);

std::string slash_command_help();

// `settings` are the options that /set takes.
std::optional<Completions> complete_slash_command(const std::string& line, const std::vector<DeclaredFlag>& settings);

}  // namespace kerf::cli
