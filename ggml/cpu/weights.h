// The packed weights of a program.
#pragma once

#include <unordered_map>

#include "base/thread_pool.h"
#include "ggml/cpu/layout.h"
#include "ggml/cpu/region.h"
#include "ggml/exec/program.h"

namespace kerf::cpu {

struct PackedWeight {
    WeightPtr source;
    Matrix matrix;
    Buffer<uint8_t> strips;  // a row per strip
    Buffer<int> order;       // [source->cols()], if it is reordered
    uint64_t bytes = 0;

    std::span<const int> column_order() const {
        return source->reordered() ? std::span<const int>(order.data(), source->cols()) : std::span<const int>();
    }
};

class PackedWeights {
public:
    // Reserves their memory in `region`.
    PackedWeights(const std::vector<WeightPtr>& weights, Region& region);

    const PackedWeight& operator[](const WeightPtr& weight) const { return packed_[indices_.at(weight.get())]; }
    const std::vector<PackedWeight>& all() const { return packed_; }

    // Reads and packs a few strips at a time on each thread, so that no weight is ever held twice.
    void load(ThreadPool& pool, const LoadProgress& progress);

private:
    std::vector<PackedWeight> packed_;
    std::unordered_map<const Weight*, size_t> indices_;
};

}  // namespace kerf::cpu
