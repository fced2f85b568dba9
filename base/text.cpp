#define FMT_HEADER_ONLY
#include "base/text.h"

#include <fmt/format.h>

#include <array>

namespace kerf {

std::string vtext(fmt::string_view format, fmt::format_args args) { return fmt::vformat(format, args); }

std::string bytes_text(uint64_t bytes) {
    constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB"};
    auto amount = static_cast<double>(bytes);
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
    return text("{:.{}f} {}", amount, unit > 0 && amount < 100 ? 1 : 0, units[unit]);
}

std::string abridged(std::string message) {
    constexpr size_t kEndBytes = 2000, kMaxContinuations = 3;
    constexpr std::string_view kGap = " ... ";
    if (message.size() <= 2 * kEndBytes + kGap.size()) return message;
    const auto is_inside_character = [&](size_t at) { return (message[at] & 0xC0) == 0x80; };
    size_t head = kEndBytes, tail = message.size() - kEndBytes;
    for (size_t i = 0; i < kMaxContinuations && is_inside_character(head); ++i) --head;
    for (size_t i = 0; i < kMaxContinuations && is_inside_character(tail); ++i) ++tail;
    return message.replace(head, tail - head, kGap);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
    std::string joined;
    for (size_t i = 0; i < parts.size(); ++i) joined.append(i ? separator : "").append(parts[i]);
    return joined;
}

std::vector<std::string> split(std::string_view list, char separator) {
    std::vector<std::string> parts;
    for (size_t end = 0; (end = list.find(separator)) != std::string_view::npos; list.remove_prefix(end + 1))
        parts.emplace_back(list.substr(0, end));
    parts.emplace_back(list);
    return parts;
}

}  // namespace kerf
