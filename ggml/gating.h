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

KERF_HOST_DEVICE inline float sigmoid(float x) {
#ifdef __CUDA_ARCH__
    return __fdividef(1, 1 + __expf(-x));  // four instructions instead of thirty, and within 1e-6
#else
    return 1 / (1 + expf(-x));
#endif
}
KERF_HOST_DEVICE inline float silu(float x) { return x * sigmoid(x); }
KERF_HOST_DEVICE inline float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

struct Gating {
    enum Kind : uint8_t {
        glu,             // value * sigmoid(gate)
        swiglu,          // value * silu(gate)
        clamped_swiglu,  // (clamp(value, -limit, limit) + 1) * g * sigmoid(1.702 g), with g = min(gate, limit)
    };
    Kind kind = swiglu;
    float limit = 0;

    KERF_HOST_DEVICE float operator()(float gate, float value) const {
        if (kind == glu) return value * sigmoid(gate);
        if (kind == swiglu) return value * silu(gate);
        // Comparisons, not fminf: a NaN must reach the logits, where it is reported.
        const float g = gate > limit ? limit : gate, v = value > limit ? limit : value < -limit ? -limit : value;
        return (v + 1) * g * sigmoid(1.702F * g);
    }
};

}  // namespace kerf
