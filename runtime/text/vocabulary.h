// Tokens as a tokenizer's file spells them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/hash_index.h"

namespace kerf {

// Strings numbered from 0, stored end to end.
class StringTable {
public:
    void push_back(std::string_view string) {
        storage_ += string;
        offsets_.push_back(storage_.size());
    }
    int size() const { return static_cast<int>(offsets_.size()) - 1; }
    std::string_view operator[](int index) const {
        return {storage_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
    }

private:
    std::string storage_;
    std::vector<size_t> offsets_{0};
};

class Vocabulary {
public:
    // By id. An empty spelling marks an id that has no token.
    explicit Vocabulary(std::span<const std::string_view> spellings);

    int size() const { return spellings_.size(); }
    std::string_view spelling(int id) const { return spellings_[id]; }
    std::optional<int> find(std::string_view spelling) const;

private:
    StringTable spellings_;
    HashIndex index_;
};

}  // namespace kerf
