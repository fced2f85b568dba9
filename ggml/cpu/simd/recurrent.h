// The causal convolution and the gated delta rule.
#pragma once

#include "ggml/cpu/simd/vector.h"

namespace kerf::cpu {
namespace {

inline void convolve(const ConvolutionSpan& given) {
    const ConvolutionSpan span = given;  // a copy that no store can change
    const ptrdiff_t kept = span.length - 1;
    const auto input = [&](ptrdiff_t token) {
        return token < 0 ? span.history + (kept + token) * span.stride : span.x + token * span.x_stride;
    };
    for (ptrdiff_t token = 0; token < span.tokens; ++token) {
        for_vectors(span.channels, [&](int i, int lanes) {
            Floats sum{};
            for (ptrdiff_t tap = 0; tap <= kept; ++tap)
                sum = multiply_add(load_floats(span.taps + tap * span.stride + i, lanes),
                                   load_floats(input(token - kept + tap) + i, lanes), sum);
            store_floats(span.out + token * span.stride + i, sum * logistic(sum), lanes);
        });
    }
    for (ptrdiff_t row = 0; row < kept; ++row)
        __builtin_memmove(span.history + row * span.stride, input(span.tokens - kept + row),
                          span.channels * sizeof(float));
}

// What normalizes one token's query and key, and their product after that.
struct DeltaFactors {
    float query, key, overlap;
};

// One token, and up to 32 columns of the state, which depend on no others. With the state S as it was before the token:
//   correction = strength * (v - decay * S^T k);  out = decay * S^T q + (k . q) correction;  S = decay * S + k
//   correction^T
KERF_INLINE void step_columns(const DeltaSpan& span, int token, DeltaFactors factors, int first, int cols) {
    constexpr int kVectors = DeltaSpan::kStateCols / kLanes;
    const ptrdiff_t row = token;
    const float *query = span.queries + row * span.stride, *key = span.keys + row * span.stride;
    const float decay = span.decays[token];
    const int key_dim = span.key_dim;
    float* state = span.state + static_cast<ptrdiff_t>(first) * key_dim;
    const auto start = [&](int v) { return least(v * kLanes, cols); };
    const auto lanes = [&](int v) { return least(kLanes, cols - start(v)); };

    Floats recalled[kVectors] = {}, read[kVectors] = {}, update[kVectors];
    for (int i = 0; i < key_dim; ++i) {
        prefetch(state + i * cols, 2 * kStreamAhead, 2);  // when decoding, the state comes from memory
        const Floats k = splat(key[i]), q = splat(query[i]);
        KERF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const Floats s = load_floats(state + i * cols + start(v), lanes(v));
            recalled[v] = multiply_add(s, k, recalled[v]);
            read[v] = multiply_add(s, q, read[v]);
        }
    }
    KERF_UNROLL
    for (int v = 0; v < kVectors; ++v) {
        const int col = first + start(v);
        const Floats value = load_floats(span.values + row * span.stride + col, lanes(v));
        const Floats correction = (value - recalled[v] * (decay * factors.key)) * span.strengths[token];
        store_floats(span.out + row * span.out_stride + col,
                     read[v] * (decay * factors.query) + correction * factors.overlap, lanes(v));
        update[v] = correction * factors.key;
    }
    for (int i = 0; i < key_dim; ++i) {
        const Floats k = splat(key[i]);
        KERF_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            float* s = state + i * cols + start(v);
            store_floats(s, multiply_add(k, update[v], load_floats(s, lanes(v)) * decay), lanes(v));
        }
    }
}

inline void apply_delta_rule(const DeltaSpan& span) {
    DeltaFactors factors[DeltaSpan::kMaxTokens];
    for (ptrdiff_t token = 0; token < span.tokens; ++token) {
        const float *query = span.queries + token * span.stride, *key = span.keys + token * span.stride;
        const auto inverse_length = [&](const float* x) {
            return 1 / __builtin_sqrtf(dot_product(x, x, span.key_dim) + 1e-6F);
        };
        DeltaFactors& out = factors[token];
        out.query = inverse_length(query) / __builtin_sqrtf(static_cast<float>(span.key_dim));
        out.key = inverse_length(key);
        out.overlap = dot_product(query, key, span.key_dim) * out.query * out.key;
    }
    // Tokens are the inner loop, so that these columns of the state stay in the first-level cache.
    int first = 0;
    for (; first + DeltaSpan::kStateCols <= span.value_dim; first += DeltaSpan::kStateCols)
        for (int token = 0; token < span.tokens; ++token)
            step_columns(span, token, factors[token], first, DeltaSpan::kStateCols);
    for (int token = 0; token < span.tokens && first < span.value_dim; ++token)
        step_columns(span, token, factors[token], first, span.value_dim - first);
}

}  // namespace
}  // namespace kerf::cpu
