// The activations, gated or not, in formulas that the host and the GPU share.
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

// GELU's tanh form is x * sigmoid(x * (kGeluSlope + kGeluBend * x^2)), with sqrt(8 / pi) and 0.044715 times that.
constexpr float kGeluSlope = 1.5957691216F, kGeluBend = 0.0713548163F;
KERF_HOST_DEVICE inline float gelu_tanh(float x) { return x * sigmoid(x * (kGeluSlope + kGeluBend * x * x)); }

// A function of one number.
struct Curve {
    enum Kind : uint8_t {
        exact_gelu,  // x * P(X <= x), for a standard normal X
        tanh_gelu,
        times,     // x * size
        soft_cap,  // size * tanh(x / size)
    };
    Kind kind = times;
    float size = 1;

    KERF_HOST_DEVICE float operator()(float x) const {
        if (kind == exact_gelu) return x * 0.5F * erfcf(-x * 0.7071067812F);
        if (kind == tanh_gelu) return gelu_tanh(x);
        if (kind == times) return x * size;
        return size * tanhf(x / size) + x * 0;  // an infinite logit must still be reported
    }
};

struct Gating {
    enum Kind : uint8_t {
        glu,             // value * sigmoid(gate)
        swiglu,          // value * silu(gate)
        clamped_swiglu,  // (clamp(value, -limit, limit) + 1) * g * sigmoid(1.702 g), with g = min(gate, limit)
        geglu,           // value * gelu_tanh(gate)
    };
    Kind kind = swiglu;
    float limit = 0;

    KERF_HOST_DEVICE float operator()(float gate, float value) const {
        if (kind == glu) return value * sigmoid(gate);
        if (kind == swiglu) return value * silu(gate);
        if (kind == geglu) return value * gelu_tanh(gate);
        // Comparisons, not fminf: a NaN must reach the logits, where it is reported.
        const float g = gate > limit ? limit : gate, v = value > limit ? limit : value < -limit ? -limit : value;
        return (v + 1) * g * sigmoid(1.702F * g);
    }
};

}  // namespace kerf
