// The blocks of keys among which sparse attention chooses, in arithmetic that the host and the GPU share.
#pragma once

#include "ggml/graph/gating.h"

namespace kerf {

// From position `first` on, every `size` tokens form a block. A token sees `chosen` of the blocks that are complete,
// counting one that it ends, and then the tokens of its own block if that is unfinished.
struct KeyBlocks {
    static constexpr int kLargest = 16;

    int size = 0;  // a power of two up to kLargest; 0 for attention that is not sparse
    int chosen = 0;
    int first = 0;

    KERF_HOST_DEVICE int start(int block) const { return first + block * size; }
    KERF_HOST_DEVICE int last(int block) const { return start(block) + size - 1; }

    // For the token at `position`, which is not before `first`: how many blocks are complete, how many of them it sees,
    // and how many keys it sees in all.
    KERF_HOST_DEVICE int complete(int position) const { return (position + 1 - first) / size; }
    KERF_HOST_DEVICE int taken(int position) const { return complete(position) < chosen ? complete(position) : chosen; }
    KERF_HOST_DEVICE int seen(int position) const { return taken(position) * size + (position + 1 - first) % size; }
    KERF_HOST_DEVICE int most_seen() const { return (chosen + 1) * size - 1; }

    // The position of key number `index` of those, given the token's row of op::SelectBlocks' result.
    KERF_HOST_DEVICE int seen_position(int position, const float* selected, int index) const {
        const int nth = index / size;
        return start(nth < taken(position) ? static_cast<int>(selected[nth]) : complete(position)) + index % size;
    }
};

// A block's key is made from its tokens' raw keys once the last has come, and lies in that token's page. Until then
// they wait in a ring of the slot's, at position % kRingEntries. A step leaves its last kRingKept there, which is
// enough for any of its drafts to be taken back, and leaves room for a draft pass to run ahead.
constexpr int kRingEntries = 128, kRingKept = 80;

// An entry of the ring is a raw key, and then the token's Position.
constexpr int ring_entry_floats(int dim) { return dim + 3; }

}  // namespace kerf
