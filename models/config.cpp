#include "models/config.h"

#include <algorithm>
#include <cfloat>

namespace kerf {

void Config::check_spelling(const std::string& spelling) const {
    constexpr size_t kMaxBytes = 256;
    if (spelling.size() > kMaxBytes)
        throw Error(Status::unsupported, "{}: the key {:.60}... is longer than {} bytes", file_, spelling, kMaxBytes);
}

void Config::set(std::string key, Json value, std::string spelling) {
    constexpr size_t kMaxSettings = 8192;
    check_spelling(spelling);
    set(std::move(key), {std::make_shared<const Json>(std::move(value)), std::move(spelling)});
    if (entries_.size() > kMaxSettings)
        throw Error(Status::unsupported, "{} has more than {} settings", file_, kMaxSettings);
}

void Config::set(std::string key, Entry entry) {
    if (!entry.value->is_null() || !find(key)) entries_[std::move(key)] = std::move(entry);
}

const Config::Entry* Config::find(std::string_view key) const {
    const auto found = entries_.find(key);
    if (found != entries_.end()) return &found->second;
    return parent_ ? parent_->find(key) : nullptr;
}

Config Config::of_layer(int index, std::string_view type) const {
    Config layer(file_);
    layer.parent_ = this;
    const auto overlay = [&](const std::string& from, const std::string& to) {
        for (auto at = entries_.lower_bound(from); at != entries_.end() && at->first.starts_with(from); ++at)
            layer.set(to + at->first.substr(from.size()), at->second);
    };
    overlay(text("rope.{}.", type), "rope.");
    overlay(text("layer.{}.", index), "");
    return layer;
}

const Json& Config::operator[](std::string_view key) const {
    static const Json null;
    const Entry* entry = find(key);
    return entry ? *entry->value : null;
}

std::string Config::spelling(std::string_view key) const {
    const Entry* entry = find(key);
    return entry ? entry->spelling : std::string(key);
}

std::string Config::where(std::string_view key) const { return text("{}: {}", file_, spelling(key)); }

int Config::in_range(std::string_view key, int low, int high) const {
    const int64_t value = (*this)[key].integer(where(key));
    if (value < low || value > high)
        throw Error(Status::bad_file, "{} must be between {} and {}, but is {}", where(key), low, high, value);
    return static_cast<int>(value);
}

int Config::size(std::string_view key, int limit, std::optional<int> fallback) const {
    return fallback && !has(key) ? *fallback : in_range(key, 1, limit);
}

int Config::count(std::string_view key, int limit, int fallback) const {
    return has(key) ? in_range(key, 0, limit) : fallback;
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
    if (fallback && !has(key)) return *fallback;
    const double value = (*this)[key].number(where(key));
    if (!(value >= FLT_MIN && value <= FLT_MAX))
        throw Error(Status::bad_file, "{} must be positive and finite, but is {}", where(key), value);
    return value;
}

bool Config::flag(std::string_view key, bool fallback) const {
    return has(key) ? (*this)[key].boolean(where(key)) : fallback;
}

const std::string& Config::one_of(std::string_view key, const Json& value,
                                  const std::vector<std::string>& known) const {
    const std::string& name = value.string(where(key));
    if (std::find(known.begin(), known.end(), name) == known.end())
        throw Error(Status::unsupported, "{} \"{:.60}\" is not supported; kerf runs {}", where(key), name,
                    join(known, ", "));
    return name;
}

std::string Config::choice(std::string_view key, const std::vector<std::string>& known,
                           const std::optional<std::string>& fallback) const {
    return fallback && !has(key) ? *fallback : one_of(key, (*this)[key], known);
}

std::vector<bool> Config::layers_of_type(const std::string& special) const {
    constexpr std::string_view key = "layer_types";
    if (!has(key)) return {};
    const Json::Array& types = (*this)[key].array(where(key));
    if (std::ssize(types) != layers())
        throw Error(Status::bad_file, "{} has {} entries for {} layers", where(key), types.size(), layers());
    std::vector<bool> matches;
    matches.reserve(types.size());
    for (const Json& type : types) matches.push_back(one_of(key, type, {"full_attention", special}) == special);
    return matches;
}

void Config::require_multiple(std::string_view key, int size, std::string_view divisor_key, int divisor) const {
    if (size % divisor != 0)
        throw Error(Status::bad_file, "{} ({}) must be a multiple of {} ({})", where(key), size, spelling(divisor_key),
                    divisor);
}

int Config::head_dim() const {
    const int implied = width() / heads();
    return size("head_dim", kMaxHeadDim,
                implied >= 1 && implied <= kMaxHeadDim ? std::optional(implied) : std::nullopt);
}

}  // namespace kerf
