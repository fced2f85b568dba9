// Keeping text from a model or a file from driving the terminal.
#pragma once

#include "base/utf8.h"

namespace kerf::cli {

// C0 controls but newline and tab become their Unicode pictures, and DEL and the C1 controls the replacement character.
inline char32_t harmless(char32_t code) {
    constexpr char32_t kControlPictures = 0x2400;
    if (code < 0x20 && code != '\n' && code != '\t') return kControlPictures + code;
    return code >= 0x7f && code < 0xa0 ? kReplacementCharacter : code;
}

// Bytes that are not UTF-8 are replaced too, since some terminals take those for C1 controls.
inline std::string harmless(std::string_view content) {
    std::string safe;
    while (!content.empty()) {
        const Utf8Character character = first_character(content);
        content.remove_prefix(character.size);
        append_utf8(safe, harmless(character.code));
    }
    return safe;
}

}  // namespace kerf::cli
