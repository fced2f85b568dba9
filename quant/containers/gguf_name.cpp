#include "quant/containers/gguf_name.h"

#include "base/ascii.h"
#include "base/text.h"

namespace kerf {

std::string gguf_part_suffix(int64_t part, int64_t parts) { return text("-{:05}-of-{:05}.gguf", part, parts); }

GgufName::GgufName(std::string path) : stem_(std::move(path)) {
    constexpr size_t kSuffixBytes = std::string_view("-00002-of-00005.gguf").size();
    if (stem_.size() < kSuffixBytes) return;
    const std::string suffix = stem_.substr(stem_.size() - kSuffixBytes);
    const auto part = static_cast<int64_t>(ascii::leading_number(suffix.substr(1)).value_or(0));
    const auto parts = static_cast<int64_t>(ascii::leading_number(suffix.substr(10)).value_or(0));
    if (parts == 0 || suffix != gguf_part_suffix(part, parts)) return;
    stem_.resize(stem_.size() - kSuffixBytes);
    part_ = part;
    parts_ = parts;
}

std::vector<std::string> GgufName::all_parts() const {
    if (!is_split()) return {stem_};
    std::vector<std::string> paths;
    paths.reserve(parts_);
    for (int64_t part = 1; part <= parts_; ++part) paths.push_back(stem_ + gguf_part_suffix(part, parts_));
    return paths;
}

}  // namespace kerf
