// The regular expressions of JSON Schema, as trees from which a grammar can be written.
#pragma once

#include <optional>

#include "runtime/constraints/character_set.h"

namespace kerf::constraints {

// Of characters, items or members. Both ends count.
struct Count {
    static constexpr int64_t kUnbounded = INT32_MAX;

    int64_t least = 0, most = kUnbounded;

    bool is_bounded() const { return most < kUnbounded; }
    bool contains(Count other) const { return least <= other.least && other.most <= most; }
};

struct Pattern {
    enum class Kind : uint8_t { character, sequence, choice, repeat, start, end };

    Kind kind = Kind::sequence;
    CharacterSet characters;
    std::vector<Pattern> parts;  // a repeat has one
    Count repeats;

    // Reads ECMA-262's syntax, and gives the strings in which the expression finds a match. The result has no `start`
    // or `end`. Throws Status::invalid_argument or Status::unsupported with the bare reason.
    static Pattern parse(std::string_view expression);

    // For a string's `format`, such as "date". It may give only some of the valid strings. Nothing if it is unknown.
    static std::optional<Pattern> of_format(std::string_view format);

    Count lengths() const;

    // Gives those of its strings that have such a length, or only some of them. Nothing if it finds none.
    std::optional<Pattern> with_lengths(Count wanted) const;
};

}  // namespace kerf::constraints
