#include "runtime/images/image_file.h"

#include <array>
#include <optional>

#include "base/checksum.h"
#include "base/error.h"
#include "runtime/images/decode.h"

namespace kerf {
namespace {

constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint8_t kNoDigit = 64, kBlank = 128;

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

uint32_t value_of(char digit) { return kValues[static_cast<uint8_t>(digit)]; }

std::optional<std::string> from_base64(std::string_view digits) {
    std::string bytes(digits.size() / 4 * 3 + 2, '\0');
    char* out = bytes.data();
    // Whole groups come first: a client sends every image of its chat again with each turn.
    for (; digits.size() >= 4; digits.remove_prefix(4)) {
        const uint32_t a = value_of(digits[0]), b = value_of(digits[1]), c = value_of(digits[2]),
                       d = value_of(digits[3]);
        if ((a | b | c | d) >= kNoDigit) break;
        const uint32_t bits = a << 18 | b << 12 | c << 6 | d;
        for (const int shift : {16, 8, 0}) *out++ = static_cast<char>(bits >> shift);
    }
    uint32_t bits = 0;
    int bit_count = 0;
    for (const char digit : digits) {
        const uint32_t value = value_of(digit);
        if (value == kNoDigit) return std::nullopt;
        if (value == kBlank) continue;
        bits = bits << 6 | value;
        bit_count += 6;
        if (bit_count < 8) continue;
        bit_count -= 8;
        *out++ = static_cast<char>(bits >> bit_count);
    }
    bytes.resize(out - bytes.data());
    return bytes;
}

}  // namespace

ImageFile::ImageFile(std::string bytes) {
    Checksum checksum = Checksum::sha256();
    checksum.update(bytes);
    content_ = std::make_shared<const Content>(Content{.bytes = std::move(bytes), .digest = checksum.digest()});
}

ImageFile ImageFile::from_url(std::string_view url) {
    const size_t comma = url.find(',');
    if (!url.starts_with("data:") || comma == url.npos || !url.substr(0, comma).ends_with(";base64"))
        return ImageFile(
            Content{.fault = "must hold the file, as in data:image/png;base64,...; kerf fetches no images"});
    std::optional<std::string> bytes = from_base64(url.substr(comma + 1));
    return bytes ? ImageFile(*std::move(bytes)) : ImageFile(Content{.fault = "is not valid base64"});
}

std::string_view ImageFile::bytes(std::string_view name) const {
    if (content_->fault) throw Error(Status::invalid_argument, "the URL of {} {}", name, content_->fault);
    return content_->bytes;
}

std::string ImageFile::url(std::string_view name) const {
    const std::string_view file = bytes(name);
    std::string url = text("data:{};base64,", media_type(file, name));
    for (size_t at = 0; at < file.size(); at += 3) {
        const std::string_view group = file.substr(at, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < group.size(); ++i) bits |= uint32_t{static_cast<uint8_t>(group[i])} << (16 - 8 * i);
        for (size_t i = 0; i < 4; ++i) url += i <= group.size() ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
    }
    return url;
}

}  // namespace kerf
