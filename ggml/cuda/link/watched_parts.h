// Which parts of sums a rank may send while the kernel that makes them is still ending (WordLanes::watched).
#pragma once

#include <unordered_set>

#include "ggml/graph/graph.h"

namespace kerf::cuda {

// Those that nothing but their sum reads, and that the op right before it writes, each value once. One of that op's
// kernels must wait before it releases the next, so that the last exchange has ended when this one starts.
std::unordered_set<ValueId> watched_parts(const Graph& graph);

}  // namespace kerf::cuda
