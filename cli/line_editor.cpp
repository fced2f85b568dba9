#include "cli/line_editor.h"

#include <editline/readline.h>

#include <clocale>
#include <cstdlib>
#include <iostream>

#include "cli/terminal.h"

namespace kerf::cli {
namespace {

// libedit drops what the locale cannot encode, and models read UTF-8.
void use_utf8() {
    const char* name = std::setlocale(LC_CTYPE, "");
    if (!name || MB_CUR_MAX == 1) std::setlocale(LC_CTYPE, "C.UTF-8");
}

std::optional<std::string> read_line(const char* prompt) {
    std::string line;
    if (!is_terminal(stdin) || !is_terminal(stdout)) {
        if (is_terminal(stdin)) print(prompt, stderr);
        if (!std::getline(std::cin, line)) return std::nullopt;
        if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
        if (line.ends_with('\r')) line.pop_back();
        return line;
    }
    use_utf8();
    char* typed = ::readline(prompt);
    if (!typed) {
        print("\n");
        return std::nullopt;
    }
    line = typed;
    if (!line.empty()) ::add_history(typed);
    std::free(typed);
    return line;
}

}  // namespace

std::optional<std::string> read_message() {
    std::optional<std::string> message = read_line("> ");
    while (message && message->ends_with('\\')) {
        const std::optional<std::string> more = read_line(". ");
        if (!more) break;
        message->back() = '\n';
        *message += *more;
    }
    return message;
}

}  // namespace kerf::cli
