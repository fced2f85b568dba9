#include "tests/fuzz/json_mutator.h"

#include <random>

namespace kerf::fuzz {
namespace {

class Mutator {
public:
    Mutator(const Json& root, const std::vector<std::string>& words, unsigned seed)
        : root_(root), words_(words), random_(seed) {}

    Json change(const Json& value) {
        if (value.is_object() && !words_.empty() && below(6) == 0) return with_new_member(value);
        if (children(value) == 0 || below(16) == 0) return replacement(value);
        if (value.is_array()) return change_one(value.array(""), [](Json& item) -> Json& { return item; });
        return change_one(value.object(""), [](auto& member) -> Json& { return member.second; });
    }

private:
    size_t below(size_t limit) { return random_() % limit; }

    const std::string& word() { return words_[below(words_.size())]; }

    Json with_new_member(Json object) {
        const Json values[] = {word(), Json::Array{Json(word())}, below(5), below(2) == 0, replacement(nullptr)};
        object.set(word(), values[below(std::size(values))]);
        return object;
    }

    static size_t children(const Json& value) {
        return value.is_array() ? value.array("").size() : value.is_object() ? value.object("").size() : 0;
    }

    template <class Items, class ValueOf>
    Json change_one(Items items, ValueOf value_of) {
        const auto chosen = items.begin() + static_cast<std::ptrdiff_t>(below(items.size()));
        switch (below(16)) {
            case 0: items.erase(chosen); break;
            case 1: items.push_back(*chosen); break;
            default: value_of(*chosen) = change(value_of(*chosen));
        }
        return items;
    }

    const Json& part_of(const Json& value) {
        if (children(value) == 0 || below(8) == 0) return value;
        const size_t index = below(children(value));
        return part_of(value.is_array() ? value.array("")[index] : value.object("")[index].second);
    }

    Json replacement(const Json& value) {
        if (value.is_bool() && below(4) > 0) return !value.boolean("");
        if (value.is_integer() && below(4) > 0) {
            const auto old = static_cast<uint64_t>(value.integer("")), power = uint64_t{1} << below(below(2) ? 33 : 64);
            const uint64_t near[] = {old + 1, old - 1, old * 2, old / 2, below(70), power, power - 1, 0 - power};
            return near[below(std::size(near))];
        }
        if (value.is_string() && !words_.empty() && below(4) > 0) {
            std::string old = value.string("");
            return below(2) ? word() : old.insert(below(old.size() + 1), word());
        }
        if (below(2)) return part_of(root_);
        const Json odd[] = {nullptr, true, 0, -1, 0.5, 1e-40, 1e30, 1e300, "", Json::Array(), Json::Object()};
        return odd[below(std::size(odd))];
    }

    const Json& root_;
    const std::vector<std::string>& words_;
    std::mt19937 random_;
};

}  // namespace

Json mutated(const Json& document, const std::vector<std::string>& words, unsigned seed) {
    return Mutator(document, words, seed).change(document);
}

}  // namespace kerf::fuzz
