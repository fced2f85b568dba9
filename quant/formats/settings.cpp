#include "quant/formats/settings.h"

#include <climits>

#include "base/ascii.h"
#include "base/setting.h"

namespace kerf {
namespace {

std::string label(const char* key) { return text("quantization_config: {}", key); }

int size_of(const Json& value, const char* key) {
    const int64_t size = value.integer(label(key));
    if (size != -1 && (size < 1 || size > INT_MAX))
        throw Error(Status::bad_file, "{} must be positive or -1, but is {}", label(key), size);
    return static_cast<int>(size);
}

}  // namespace

bool flag_setting(const Json& settings, const char* key, bool fallback) {
    return settings[key].is_null() ? fallback : settings[key].boolean(label(key));
}

std::string lowercase_setting(const Json& settings, const char* key, const std::optional<std::string>& fallback) {
    return ascii::lower(fallback && settings[key].is_null() ? *fallback : settings[key].string(label(key)));
}

int bits_setting(const Json& settings, const char* key, std::optional<int> fallback) {
    if (fallback && settings[key].is_null()) return *fallback;
    const int64_t bits = settings[key].integer(label(key));
    if (bits < 2 || bits > 8) throw unsupported_setting(key, std::to_string(bits), "2 to 8 bits");
    return static_cast<int>(bits);
}

int size_setting(const Json& settings, const char* key, std::optional<int> fallback) {
    return fallback && settings[key].is_null() ? *fallback : size_of(settings[key], key);
}

BlockSize block_setting(const Json& settings, const char* key) {
    const Json::Array& sides = settings[key].array(label(key));
    if (sides.size() != 2) throw Error(Status::bad_file, "{} must be [rows, columns]", label(key));
    return {size_of(sides[0], key), size_of(sides[1], key)};
}

const Json& few_settings(const Json& settings) {
    constexpr size_t kMaxSettings = 256;
    if (settings.is_object() && settings.object("").size() > kMaxSettings)
        throw Error(Status::unsupported, "quantization_config gives a module more than {} settings", kMaxSettings);
    return settings;
}

bool is_set(const Json& value) {
    return !value.is_null() && value != Json(Json::Array()) && value != Json(Json::Object()) && value != Json("");
}

Error unsupported_setting(std::string_view key, std::string_view value, std::string_view supported) {
    return {Status::unsupported,
            "quantization_config has {} {}, but kerf reads {}; use another release of the model, or its 16-bit weights "
            "with {}",
            key,
            value,
            supported,
            setting(Setting::quantize)};
}

}  // namespace kerf
