// Text as Python sees it: a sequence of characters, with their classes and cases. base/utf8.h encodes and decodes them.
//
// A character is any byte with the continuation bytes after it. One that is not valid UTF-8 belongs to no class and
// passes through every operation unchanged, which lets a caller plant marks that no text can imitate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace kerf::jinja {

// Both are empty if the text is.
std::string_view peek_character(std::string_view text);
std::string_view peek_last_character(std::string_view text);

// Removes the first character from `text` and returns it.
std::string_view take_character(std::string_view& text);

size_t count_characters(std::string_view text);

// The byte at which character `index` begins, or the text's size if there are too few.
size_t character_offset(std::string_view text, size_t index);

// Negative if the character is not valid UTF-8.
int32_t code_point(std::string_view character);

bool is_space(int32_t code);
bool is_letter(int32_t code);
bool is_digit(int32_t code);
bool is_upper(int32_t code);
bool is_lower(int32_t code);
bool is_printable(int32_t code);
bool is_line_break(int32_t code);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
inline std::string_view trim(std::string_view text) { return trim_end(trim_start(text)); }

std::string to_upper(std::string_view text);
std::string to_lower(std::string_view text);
std::string capitalize(std::string_view text);

// Like std::string_view::find, but in linear time whatever the needle.
size_t find_text(std::string_view text, std::string_view needle, size_t from = 0);

}  // namespace kerf::jinja
