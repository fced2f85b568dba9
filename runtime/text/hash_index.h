// A hash table of positions in an array that is kept elsewhere. Filling a node-based map with the half million
// merges of a large tokenizer would take most of its loading time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kerf {

// Open addressing, at most half full. `is_key(position)` says whether the entry there has the key in question.
class HashIndex {
public:
    static constexpr int kAbsent = -1;

    explicit HashIndex(size_t most_entries);

    template <class IsKey>
    int find(uint64_t hash, const IsKey& is_key) const {
        return slots_[probe(hash, is_key)];
    }

    // Replaces an earlier entry with the same key.
    template <class IsKey>
    void insert(uint64_t hash, const IsKey& is_key, int position) {
        slots_[probe(hash, is_key)] = position;
    }

private:
    template <class IsKey>
    size_t probe(uint64_t hash, const IsKey& is_key) const {
        constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
        hash = (hash ^ seed_) * kGoldenRatio;
        hash = (hash ^ hash >> 32) * kGoldenRatio;
        const size_t mask = slots_.size() - 1;
        size_t slot = hash >> 32 & mask;
        while (slots_[slot] != kAbsent && !is_key(slots_[slot])) slot = (slot + 1) & mask;
        return slot;
    }

    std::vector<int> slots_;
    uint64_t seed_;  // differs between runs, so that no file can aim its keys at one slot
};

}  // namespace kerf
