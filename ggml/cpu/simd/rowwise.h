// Kernels over one row of activations.
#pragma once

#include "ggml/cpu/simd/vector.h"

namespace kerf::cpu {
namespace {

inline void round_blocks(const float* x, int blocks, RoundedBlock* out) {
    constexpr int kVectors = kBlockCols / kLanes;
    for (int block = 0; block < blocks; ++block, x += kBlockCols, ++out) {
        Floats values[kVectors], sizes{}, poison{}, halves[2] = {};
        KERF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            values[v] = load_floats(x + v * kLanes);
            sizes = most(sizes, Floats(Words(values[v]) & 0x7fffffffU));
            poison = multiply_add(values[v], Floats{}, poison);  // zero, unless a value is not finite
        }
        const float largest = max_lanes(sizes), scale = largest * (1.0F / 127) + sum_lanes(poison);
        const Floats inverse = splat(largest > 1e-36F ? 127 / largest : 0);
        KERF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const Floats shifted = multiply_add(values[v], inverse, splat(kRounder));
            narrow_i8(Ints(Words(shifted) - Words(splat(kRounder))), out->codes + v * kLanes);
            halves[2 * v / kVectors] += shifted - kRounder;
        }
        const float first = sum_lanes(halves[0]), second = sum_lanes(halves[1]);
        out->scale = scale;
        out->sum = scale * (first + second);
        out->half_sums[0] = scale * first;
        out->half_sums[1] = scale * second;
    }
}

inline void normalize(const float* x, int count, const float* gain, int size, float eps, float* out) {
    for (int done = 0; done < count; done += size, x += size, out += size) {
        const float factor = 1 / __builtin_sqrtf(dot_product(x, x, size) / static_cast<float>(size) + eps);
        for_vectors(size, [&](int i, int lanes) {
            const Floats unit = load_floats(x + i, lanes) * factor;
            store_floats(out + i, gain ? unit * load_floats(gain + i, lanes) : unit, lanes);
        });
    }
}

inline void apply_gate(Gating gating, const float* gates, const float* x, int count, float* out) {
    const auto each = [&](auto formula) {
        for_vectors(count, [&](int i, int lanes) {
            store_floats(out + i, formula(load_floats(gates + i, lanes), load_floats(x + i, lanes)), lanes);
        });
    };
    if (gating.kind == Gating::glu) return each([](Floats gate, Floats value) { return value * logistic(gate); });
    if (gating.kind == Gating::swiglu)
        return each([](Floats gate, Floats value) { return value * (gate * logistic(gate)); });
    if (gating.kind == Gating::geglu) {
        return each([](Floats gate, Floats value) {
            return value * (gate * logistic(gate * (kGeluSlope + kGeluBend * gate * gate)));
        });
    }
    each([limit = splat(gating.limit)](Floats gate, Floats value) {
        const Floats capped = least(gate, limit);
        return (most(least(value, limit), -limit) + 1) * capped * logistic(1.702F * capped);
    });
}

inline void add_scaled(const float* x, float factor, const float* y, int count, float* out) {
    for_vectors(count, [&](int i, int lanes) {
        store_floats(out + i, multiply_add(splat(factor), load_floats(y + i, lanes), load_floats(x + i, lanes)), lanes);
    });
}

inline void rotate(const float* cosines, const float* sines, int pairs, float* head) {
    for_vectors(pairs, [&](int i, int lanes) {
        const Floats cosine = load_floats(cosines + i, lanes), sine = load_floats(sines + i, lanes);
        const Floats first = load_floats(head + i, lanes), second = load_floats(head + pairs + i, lanes);
        store_floats(head + i, first * cosine - second * sine, lanes);
        store_floats(head + pairs + i, second * cosine + first * sine, lanes);
    });
}

}  // namespace
}  // namespace kerf::cpu
