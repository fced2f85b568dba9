// String formatting for messages. Kept out of .cu files: nvcc cannot compile fmt.
#pragma once

// fmt's core header alone, with the formatting itself compiled once in text.cpp, keeps every other file quick to build.
#define FMT_ASSERT(condition, message) static_cast<void>(0)
#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <vector>

namespace kerf {

std::string vtext(fmt::string_view format, fmt::format_args args);

// fmt::format under another name.
template <class... Args>
std::string text(fmt::format_string<const Args&...> format, const Args&... args) {
    return vtext(format, fmt::make_format_args(args...));
}

// "4.5 GiB", "312 KiB", "17 B".
std::string bytes_text(uint64_t bytes);

// A message may quote a value of any length from a file. Its cause is at one of its ends, so the middle goes.
std::string abridged(std::string message);

std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::vector<std::string> split(std::string_view list, char separator);

}  // namespace kerf
