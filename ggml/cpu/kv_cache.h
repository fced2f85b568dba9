// One layer's keys and values: a pool of pages, or with a window a ring of pages for each slot.
#pragma once

#include "ggml/cpu/context.h"

namespace kerf::cpu {

class KvCache {
public:
    KvCache(const AttentionShape& shape, const Context& context, Region& memory);

    // How many tokens of a run may be appended before any of them attends: more would overwrite what the first sees.
    int batch() const { return batch_; }
    int padded_dim() const { return layout_.padded_dim; }

    void append(const Run& run, int position, int head, const float* key, const float* value) const;

    // Shows any number of queries the run's positions [begin, end).
    void attend(const Run& run, int head, int begin, int end, const Queries& queries) const;

    // What a slot keeps of one head, if there is a window.
    std::span<uint8_t> ring(int slot, int head) const;
    int64_t ring_bytes() const { return ring_pages_ * pages_.stride(); }

    StateArray state_array(int head) const;

private:
    uint8_t* page(const Run& run, int position, int head) const;

    const Kernels& kernels_;
    PageLayout layout_;
    int window_, batch_;
    int64_t pages_per_head_;
    int ring_pages_ = 0;
    Buffer<uint8_t> pages_;  // [heads * pages]: consecutive pages of a head make one stream
};

// Rows [first, first + rows) of some queries.
inline Queries slice(const Queries& all, int first, int rows, int padded_dim) {
    const int64_t offset = int64_t{first} * padded_dim;
    return {rows, all.queries + offset, all.values + offset, all.maxima + first, all.totals + first};
}

}  // namespace kerf::cpu
