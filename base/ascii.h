// String helpers for header fields, variables and file names, which do not depend on the host's locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kerf::ascii {

inline std::string lower(std::string_view string) {
    std::string result(string);
    for (char& c : result)
        if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    return result;
}

inline std::string_view trim(std::string_view string) {
    constexpr std::string_view kSpace = " \t\r\n";
    string.remove_prefix(std::min(string.find_first_not_of(kSpace), string.size()));
    return string.substr(0, string.find_last_not_of(kSpace) + 1);
}

inline bool has_control(std::string_view string) {
    return std::any_of(string.begin(), string.end(), [](uint8_t c) { return c < 0x20 || c == 0x7F; });
}

inline bool is_hex(std::string_view string, size_t digits) {
    return string.size() == digits && string.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// What a URL may hold unescaped.
inline bool is_unreserved(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' || c == '_' ||
           c == '.';
}

// The number that `string` starts with.
inline std::optional<uint64_t> leading_number(std::string_view string) {
    uint64_t value = 0;
    const bool read = std::from_chars(string.data(), string.data() + string.size(), value).ec == std::errc();
    return read ? std::optional(value) : std::nullopt;
}

}  // namespace kerf::ascii
