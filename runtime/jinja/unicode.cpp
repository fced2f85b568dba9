#include "runtime/jinja/unicode.h"

#include <utf8proc.h>

#include <cstring>

#include "base/utf8.h"
#include "runtime/jinja/budget.h"

namespace kerf::jinja {
namespace {

bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    return code >= 0 && utf8proc_category(code) >= first && utf8proc_category(code) <= last;
}

bool is_cased(std::string_view character) {
    return in_categories(code_point(character), UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

}  // namespace

std::string_view peek_character(std::string_view text) {
    size_t size = 1;
    while (size < text.size() && is_continuation_byte(text[size])) ++size;
    return text.substr(0, size);
}

std::string_view peek_last_character(std::string_view text) {
    size_t start = text.empty() ? 0 : text.size() - 1;
    while (start > 0 && is_continuation_byte(text[start])) --start;
    return text.substr(start);
}

std::string_view take_character(std::string_view& text) {
    const std::string_view character = peek_character(text);
    text.remove_prefix(character.size());
    return character;
}

size_t count_characters(std::string_view text) {
    size_t count = 0;
    for (; !text.empty(); ++count) take_character(text);
    return count;
}

size_t character_offset(std::string_view text, size_t index) {
    std::string_view rest = text;
    for (; index > 0 && !rest.empty(); --index) take_character(rest);
    return text.size() - rest.size();
}

int32_t code_point(std::string_view character) {
    if (character.empty()) return -1;
    const Utf8Character read = first_character(character);
    const bool valid = read.state == Utf8Character::State::whole && read.size == character.size();
    return valid ? static_cast<int32_t>(read.code) : -1;
}

bool is_space(int32_t code) {
    return code == '\t' || code == 0x1f || is_line_break(code) ||
           in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZS);
}
bool is_letter(int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND); }
bool is_upper(int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU); }
bool is_lower(int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL); }
bool is_printable(int32_t code) {
    return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}
bool is_line_break(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

std::string_view trim_start(std::string_view text) {
    while (is_space(code_point(peek_character(text)))) take_character(text);
    return text;
}

std::string_view trim_end(std::string_view text) {
    while (is_space(code_point(peek_last_character(text)))) text.remove_suffix(peek_last_character(text).size());
    return text;
}

std::string to_upper(std::string_view text) {
    Budget::spend(text.size());
    std::string upper;
    while (!text.empty()) {
        const std::string_view character = take_character(text);
        const int32_t code = code_point(character);
        // Letters that become several capitals, such as ß and the ligatures, are those that fold to several letters.
        int32_t folded[4];
        const auto count = is_lower(code) ? utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, nullptr) : 0;
        if (count > 1) {
            for (int i = 0; i < count; ++i) append_utf8(upper, utf8proc_toupper(folded[i]));
        } else if (code < 0) {
            upper += character;
        } else {
            append_utf8(upper, utf8proc_toupper(code));
        }
    }
    return upper;
}

std::string to_lower(std::string_view text) {
    Budget::spend(text.size());
    std::string lower;
    for (std::string_view previous; !text.empty();) {
        const std::string_view character = take_character(text);
        const int32_t code = code_point(character);
        if (character == "Σ" && is_cased(previous) && !is_cased(peek_character(text))) {
            lower += "ς";
        } else if (character == "İ") {
            lower += "i\u0307";
        } else if (code < 0) {
            lower += character;
        } else {
            append_utf8(lower, utf8proc_tolower(code));
        }
        previous = character;
    }
    return lower;
}

std::string capitalize(std::string_view text) {
    const std::string_view first = peek_character(text);
    const std::string upper = to_upper(first);
    const std::string_view capital = peek_character(upper);
    return std::string(capital) + to_lower(std::string_view(upper).substr(capital.size())) +
           to_lower(text).substr(to_lower(first).size());
}

size_t find_text(std::string_view text, std::string_view needle, size_t from) {
    if (from > text.size() || needle.size() > text.size() - from) return std::string_view::npos;
    if (needle.empty()) return from;
    const void* found = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
    return found ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

}  // namespace kerf::jinja
