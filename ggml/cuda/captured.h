// The graphs that a program captures as it loads, and the shapes of step that they serve.
#pragma once

#include <functional>

#include "ggml/cuda/device/api.h"
#include "ggml/cuda/step_buffer.h"

namespace kerf::cuda {

// What `launch` puts in the stream, ready on the card.
Executable capture_launches(cudaStream_t stream, const std::function<void()>& launch);

struct Captured {
    StepBuffer buffer;
    Executable graph;
    Executable short_graph;  // whose draft passes have Pass::short_logits; may be null

    cudaGraphExec_t graph_for(bool short_logits) const {
        return (short_logits && short_graph ? short_graph : graph).get();
    }
};

// Null if none does.
const Captured* first_holding(std::span<const Captured> all, const StepShape& shape);

// In the order in which a step tries them. Unless steps `may_be_padded`, they end where the GEMV does.
std::vector<StepShape> shapes_to_capture(const Capacity& capacity, bool may_be_padded);

}  // namespace kerf::cuda
