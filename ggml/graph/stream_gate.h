// The gate of op::GateStreams, in a formula that the host and the GPU share.
#pragma once

#include "ggml/graph/gating.h"

namespace kerf {

KERF_HOST_DEVICE inline float stream_gate(float match) {
    const float root = sqrtf(fabsf(match) < 1e-6F ? 1e-6F : fabsf(match));
    return sigmoid(match == 0 ? 0 : copysignf(root, match));
}

}  // namespace kerf
