#include "runtime/constraints/character_set.h"

#include <algorithm>

namespace kerf::constraints {

CharacterSet::CharacterSet(char32_t first, char32_t last) {
    for (const Range plane : {Range{0, 0xD7FF}, Range{0xE000, kLast}})
        if (first <= last && first <= plane.last && last >= plane.first)
            ranges_.push_back({std::max(first, plane.first), std::min(last, plane.last)});
}

CharacterSet::CharacterSet(std::u32string_view characters) {
    for (const char32_t character : characters) *this = *this | CharacterSet(character, character);
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
    std::vector<Range> both(ranges_.size() + other.ranges_.size());
    std::ranges::merge(ranges_, other.ranges_, both.begin(), {}, &Range::first, &Range::first);
    CharacterSet result;
    for (const Range& range : both) {
        if (!result.empty() && range.first <= result.ranges_.back().last + 1) {
            result.ranges_.back().last = std::max(result.ranges_.back().last, range.last);
        } else {
            result.ranges_.push_back(range);
        }
    }
    return result;
}

CharacterSet CharacterSet::operator-(const CharacterSet& other) const {
    CharacterSet outside;
    outside.ranges_ = gaps();
    CharacterSet result;
    result.ranges_ = (outside | other).gaps();
    return result;
}

bool CharacterSet::contains(char32_t character) const {
    const auto range = std::ranges::lower_bound(ranges_, character, {}, &Range::last);
    return range != ranges_.end() && range->first <= character;
}

int64_t CharacterSet::size() const {
    int64_t count = 0;
    for (const Range& range : ranges_) count += range.last - range.first + 1;
    return count;
}

std::vector<CharacterSet::Range> CharacterSet::gaps() const {
    std::vector<Range> found;
    char32_t next = 0;
    for (const Range& range : ranges_) {
        if (range.first > next) found.push_back({next, range.first - 1});
        next = range.last + 1;
    }
    if (next <= kLast) found.push_back({next, kLast});
    return found;
}

}  // namespace kerf::constraints
