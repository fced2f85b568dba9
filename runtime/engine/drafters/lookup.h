// Drafts by lookup: what followed an earlier occurrence of the sequence's last tokens. It pays where a reply copies
// from its prompt or from itself, as in edits of a file, and it costs next to nothing where it does not.
#pragma once

#include <algorithm>

#include "runtime/engine/drafters/drafter.h"

namespace kerf {

// Finds repeats in one growing sequence, by hash chains over its n-grams.
class RepeatFinder {
public:
    static constexpr int kShortestMatch = 3;

    // The continuation of the longest match among the latest occurrences. `tokens` begins with those of the last call.
    Proposal propose(std::span<const int> tokens, int most);

private:
    int& head_of(std::span<const int> tokens, int end);

    // An n-gram goes by the position after it. 0 ends a chain.
    std::vector<int> heads_;    // by hash: the latest
    std::vector<int> earlier_;  // by n-gram: the one before it with the same hash
};

class LookupDrafter final : public Drafter {
public:
    explicit LookupDrafter(int slots) : finders_(slots) {}

    DraftCost cost() const override { return {}; }
    double prior(int evidence) const override;
    void propose(std::span<const Ask> asks) override;
    void forget(int slot) override { finders_[slot] = {}; }
    void clear() noexcept override { std::ranges::fill(finders_, RepeatFinder()); }

private:
    std::vector<RepeatFinder> finders_;  // by slot
};

}  // namespace kerf
