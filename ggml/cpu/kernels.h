// The vector loops, compiled once per instruction set from simd/. They run on one thread and allocate nothing.
#pragma once

#include "ggml/cpu/layout.h"

namespace kerf::cpu {

// How a product of a few tokens reads its weights. No result depends on it.
struct ReadPattern {
    int strips = 8;              // that are read side by side
    int bytes_in_flight = 6144;  // how far all of them together are prefetched
};

// out[token] = W inputs[token], for some strips of W.
struct Product {
    static constexpr int kMaxStrips = 8;
    const Matrix* matrix;
    int first_strip, strips;
    const void* const* inputs;  // [tokens]: matrix->cols activations each, as floats or RoundedBlocks
    int tokens;
    float* out;  // [tokens, out_stride], of which 16 * strips columns are overwritten
    int out_stride;
    const uint8_t* next;  // the strip at which this thread's next product is likely to begin; it is only prefetched
    ReadPattern reads{};
};

// Some queries, and a softmax in progress over the keys that they have seen so far.
struct Queries {
    static constexpr int kMaxRows = 48;
    int rows;
    const float* queries;  // [rows, padded_dim], scaled
    float* values;         // [rows, padded_dim]: the sum of exp(score - maximum) * value
    float* maxima;         // [rows]
    float* totals;         // [rows]: the sum of exp(score - maximum)
};

// Consecutive tokens of a sequence, for a range of channels.
struct ConvolutionSpan {
    int tokens, channels, length;
    const float* x;  // [tokens, x_stride]
    int x_stride;
    const float* taps;  // [length, stride]
    float* history;     // [length - 1, stride], oldest first; updated
    float* out;         // [tokens, stride]; must not overlap x
    int stride;
};

// Consecutive tokens of a sequence, for one value head of the gated delta rule.
struct DeltaSpan {
    static constexpr int kMaxTokens = 32;
    static constexpr int kStateCols = 32;
    int tokens, key_dim, value_dim;
    const float *queries, *keys, *values;  // [tokens, stride], not yet normalized
    int stride;
    const float *decays, *strengths;  // [tokens]: what multiplies the state, and the correction
    float* state;                     // [key_dim, 32] for each 32 of value_dim; the last may be narrower
    float* out;                       // [tokens, out_stride]
    int out_stride;
};

// Where `out` has the length of an input, it may be that input.
struct Kernels {
    void (*multiply)(const Product& product);
    void (*round)(const float* x, int blocks, RoundedBlock* out);
    // Over each `size` columns of `count`. `gain` may be null.
    void (*normalize)(const float* x, int count, const float* gain, int size, float eps, float* out);
    void (*gate)(Gating gating, const float* gate, const float* x, int count, float* out);
    // out = x + factor * y
    void (*add_scaled)(const float* x, float factor, const float* y, int count, float* out);
    // Turns elements (i, i + pairs) of `head` in place.
    void (*rotate)(const float* cosines, const float* sines, int pairs, float* head);
    // Shows the queries tokens [begin, end) of a page. Whatever the page holds elsewhere has no effect.
    void (*attend)(const PageLayout& layout, const uint8_t* page, int begin, int end, const Queries& queries);
    void (*convolve)(const ConvolutionSpan& span);
    void (*apply_delta_rule)(const DeltaSpan& span);
};

extern const Kernels kPortableKernels, kAvx2Kernels, kAvxVnniKernels, kAvx512Kernels, kNeonKernels;

}  // namespace kerf::cpu
