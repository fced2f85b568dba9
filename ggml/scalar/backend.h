#pragma once

#include "ggml/exec/program.h"

namespace kerf::scalar {

// Plain f32 loops and an f32 cache, for a graph that has not been fused: the reference for every tuned kernel.
std::unique_ptr<Program> compile(Graph graph, const Device& device, const Capacity& capacity);

}  // namespace kerf::scalar
