#include "cli/type_ahead.h"

#include <unistd.h>

#include <algorithm>

#include "base/os/descriptors.h"
#include "base/utf8.h"
#include "runtime/text/tokenizer.h"

namespace kerf::cli {
namespace {

constexpr char32_t kControlC = 3, kControlD = 4, kControlU = 21, kEscape = 27, kDelete = 127;

// The terminal's driver holds 4 KiB, and the rest of a longer paste follows once that has been read.
constexpr int kPasteGapMilliseconds = 50;

std::string waiting_bytes() {
    std::string bytes;
    char buffer[4096];
    while (bytes.size() <= Tokenizer::kMaxTextBytes &&
           await_standard_input(bytes.empty() ? 0 : kPasteGapMilliseconds)) {
        const ssize_t size = ::read(STDIN_FILENO, buffer, sizeof buffer);
        if (size <= 0) break;
        bytes.append(buffer, size);
    }
    return bytes;
}

// Of what follows the escape in the sequence of an arrow or a function key.
size_t sequence_size(std::string_view rest) {
    if (!rest.starts_with('[') && !rest.starts_with('O')) return 0;
    return std::min(rest.find_first_not_of("0123456789;", 1), rest.size() - 1) + 1;
}

}  // namespace

TypeAhead take_type_ahead() {
    const std::string bytes = waiting_bytes();
    std::string text;
    char32_t previous = 0;
    for (std::string_view rest = bytes; !rest.empty();) {
        const Utf8Character key = first_character(rest);
        rest.remove_prefix(key.size);
        if (key.code == kEscape) {
            rest.remove_prefix(sequence_size(rest));
        } else if (key.code == kDelete || key.code == '\b') {
            if (!text.empty()) text.resize(text.size() - last_character(text).size);
        } else if (key.code == kControlU || key.code == kControlC) {
            text.clear();
        } else if (key.code == '\r' || key.code == '\n') {
            if (!text.empty() && (key.code == '\r' || previous != '\r')) text += '\n';
        } else if (key.code >= ' ' || key.code == '\t') {
            append_utf8(text, key.code);
        }
        previous = key.code;
    }
    text.erase(text.find_last_not_of('\n') + 1);
    return {.text = text, .ends = text.empty() && previous == kControlD};
}

}  // namespace kerf::cli
