// Static memory planning: where each value of a graph lives in one arena.
#pragma once

#include <cstdint>
#include <vector>

#include "ggml/graph/graph.h"
#include "ggml/graph/step.h"

namespace kerf {

constexpr uint64_t kAlignment = 256;

// Hands out consecutive, aligned ranges of a buffer that does not exist yet.
class Layout {
public:
    uint64_t add(uint64_t bytes) {
        const uint64_t offset = size_;
        size_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
        return offset;
    }
    uint64_t size() const { return size_; }

private:
    uint64_t size_ = 0;
};

struct MemoryPlan {
    std::vector<uint64_t> offsets;  // by ValueId, aligned
    uint64_t size = 0;
};

// Values share memory when their lives do not overlap. An op's outputs never share with its inputs.
MemoryPlan plan_memory(const Graph& graph, const Capacity& capacity);

}  // namespace kerf
