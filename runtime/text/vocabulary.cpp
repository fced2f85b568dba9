#include "runtime/text/vocabulary.h"

namespace kerf {

Vocabulary::Vocabulary(std::span<const std::string_view> spellings) : index_(spellings.size()) {
    for (const std::string_view spelling : spellings) {
        spellings_.push_back(spelling);
        if (spelling.empty()) continue;
        const auto is_key = [&](int id) { return spellings_[id] == spelling; };
        index_.insert(std::hash<std::string_view>()(spelling), is_key, size() - 1);
    }
}

std::optional<int> Vocabulary::find(std::string_view spelling) const {
    const auto is_key = [&](int id) { return spellings_[id] == spelling; };
    const int id = index_.find(std::hash<std::string_view>()(spelling), is_key);
    return id == HashIndex::kAbsent ? std::nullopt : std::optional(id);
}

}  // namespace kerf
