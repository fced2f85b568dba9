// Reading and writing UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kerf {

constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Utf8Character {
    enum class State { whole, unfinished, invalid };

    char32_t code;  // U+FFFD unless whole
    size_t size;    // at least 1; unless whole, the longest run of bytes that could have begun a character
    State state;
};

inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

// `bytes` is not empty. Overlong forms and surrogates are invalid.
Utf8Character first_character(std::string_view bytes);

// `characters` is valid and not empty.
Utf8Character last_character(std::string_view characters);

// The offset of the first byte that is part of no character, or npos.
size_t find_invalid_utf8(std::string_view bytes);

void append_utf8(std::string& out, char32_t code);

}  // namespace kerf
