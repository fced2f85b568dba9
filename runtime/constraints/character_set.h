// A set of Unicode characters.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace kerf::constraints {

// It never holds a surrogate, since UTF-8 has none.
class CharacterSet {
public:
    static constexpr char32_t kLast = 0x10FFFF;

    struct Range {
        char32_t first, last;
    };

    CharacterSet() = default;
    CharacterSet(char32_t first, char32_t last);
    explicit CharacterSet(std::u32string_view characters);
    static CharacterSet all() { return {0, kLast}; }

    CharacterSet operator|(const CharacterSet& other) const;
    CharacterSet operator-(const CharacterSet& other) const;
    CharacterSet operator&(const CharacterSet& other) const { return *this - (all() - other); }

    bool empty() const { return ranges_.empty(); }
    bool contains(char32_t character) const;
    int64_t size() const;

    // Both rise. The gaps are all that the set lacks, the surrogates too.
    const std::vector<Range>& ranges() const { return ranges_; }
    std::vector<Range> gaps() const;

private:
    std::vector<Range> ranges_;  // no two touch
};

}  // namespace kerf::constraints
