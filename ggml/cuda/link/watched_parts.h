// Which parts of sums a rank may send while the kernel that makes them is still ending (WordLanes::watched).
#pragma once

#include <unordered_set>

#include "ggml/graph/graph.h"

namespace kerf::cuda {

// Those that nothing but their sum reads, and that the op right before it makes with a GEMV. Such an op writes each
// value once, and releases the next kernel only after its own wait, by when the last exchange has ended.
std::unordered_set<ValueId> watched_parts(const Graph& graph);

}  // namespace kerf::cuda
