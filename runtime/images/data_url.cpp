#include "runtime/images/data_url.h"

#include <array>

#include "base/error.h"
#include "runtime/images/decode.h"

namespace kerf {
namespace {

constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint8_t kNoDigit = 64, kBlank = 65;

// Clients also write the alphabet for URLs, and break lines.
constexpr std::array<uint8_t, 256> kValues = [] {
    std::array<uint8_t, 256> values{};
    values.fill(kNoDigit);
    for (uint8_t value = 0; value < 64; ++value) values[static_cast<uint8_t>(kDigits[value])] = value;
    values['-'] = values['+'];
    values['_'] = values['/'];
    values['='] = values[' '] = values['\r'] = values['\n'] = kBlank;
    return values;
}();

}  // namespace

std::string image_url(std::string_view file, std::string_view name) {
    std::string url = text("data:{};base64,", media_type(file, name));
    for (size_t at = 0; at < file.size(); at += 3) {
        const std::string_view group = file.substr(at, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < group.size(); ++i) bits |= uint32_t{static_cast<uint8_t>(group[i])} << (16 - 8 * i);
        for (size_t i = 0; i < 4; ++i) url += i <= group.size() ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
    }
    return url;
}

std::string file_in_url(std::string_view url, std::string_view name) {
    const size_t comma = url.find(',');
    if (!url.starts_with("data:") || comma == url.npos || !url.substr(0, comma).ends_with(";base64"))
        throw Error(Status::invalid_argument,
                    "{} must be a URL that holds the file, as in data:image/png;base64,...; kerf fetches no images",
                    name);
    std::string file;
    uint32_t bits = 0;
    int count = 0;
    for (const char digit : url.substr(comma + 1)) {
        const uint8_t value = kValues[static_cast<uint8_t>(digit)];
        if (value == kNoDigit) throw Error(Status::invalid_argument, "the URL of {} is not valid base64", name);
        if (value == kBlank) continue;
        bits = bits << 6 | value;
        if ((count += 6) >= 8) file += static_cast<char>(bits >> (count -= 8));
    }
    return file;
}

Json content_with_images(const std::vector<std::string>& urls, const std::string& message) {
    if (urls.empty()) return message;
    Json::Array parts;
    for (const std::string& url : urls)
        parts.emplace_back(Json::Object{{"type", "image_url"}, {"image_url", Json::Object{{"url", url}}}});
    parts.emplace_back(Json::Object{{"type", "text"}, {"text", message}});
    return parts;
}

}  // namespace kerf
