// The gated activations, in one formula that the host and the GPU share.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define KERF_HOST_DEVICE __host__ __device__
#else
#define KERF_HOST_DEVICE
#endif

namespace kerf {

KERF_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
KERF_HOST_DEVICE inline float silu(float x) { return x * sigmoid(x); }
KERF_HOST_DEVICE inline float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

struct Gating {
    enum Kind : uint8_t {
        sigmoid,       // value * sigmoid(gate)
        silu,          // value * silu(gate)
        clamped_silu,  // (clamp(value, -limit, limit) + 1) * g * sigmoid(1.702 g), with g = min(gate, limit)
    };
    Kind kind = silu;
    float limit = 0;

    KERF_HOST_DEVICE float operator()(float gate, float value) const {
        if (kind == sigmoid) return value * kerf::sigmoid(gate);
        if (kind == silu) return value * kerf::silu(gate);
        // Comparisons, not fminf: a NaN must reach the logits, where it is reported.
        const float g = gate > limit ? limit : gate, v = value > limit ? limit : value < -limit ? -limit : value;
        return (v + 1) * g * kerf::sigmoid(1.702F * g);
    }
};

}  // namespace kerf
