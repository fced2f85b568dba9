#define FMT_HEADER_ONLY
#include "ggml/base/text.h"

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
