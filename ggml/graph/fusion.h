#pragma once

#include "ggml/graph/graph.h"

namespace kerf {

// Folds norms, gates, rotations, convolutions and residuals into the ops beside them, and joins projections that share
// an input: the fields marked "fused" in graph.h. Values keep their ids; those that were folded away are left unused.
Graph fuse(Graph graph);

}  // namespace kerf
