// The innermost loops of every matrix product: one strip times a few tokens, with the sums in registers.
#pragma once

#include "ggml/cpu/simd/decode.h"

namespace kerf::cpu {
namespace {

KERF_INLINE const uint8_t* strip_of(const Product& product, int strip) {
    return product.matrix->data + (product.first_strip + strip) * product.matrix->strip_bytes;
}

// The last step: each row's own scale.
KERF_INLINE void scale_rows(const uint8_t* strip, float unit, int tokens, float* out, int stride) {
    KERF_UNROLL
    for (int v = 0; v < kStripVectors; ++v) {
        const Floats scale = load<Floats>(strip + v * sizeof(Floats)) * unit;
        float* column = out + v * kLanes;
        for (int t = 0; t < tokens; ++t, column += stride) store_floats(column, load_floats(column) * scale);
    }
}

template <int Tokens>
struct Sums {
    Floats rows[Tokens][kStripVectors];

    KERF_INLINE void read(const float* from, int stride) {
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) {
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v) rows[t][v] = load_floats(from + t * stride + v * kLanes);
        }
    }
    KERF_INLINE void write(float* to, int stride) const {
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) {
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v) store_floats(to + t * stride + v * kLanes, rows[t][v]);
        }
    }
};

// Adds one block of codes times block `index` of each input. `Quads` of its 8 quads share a scale.
template <int Quads, class Decoder, int Tokens>
KERF_INLINE void add_block(const Decoder& block, const GroupScales* scales, const void* const* inputs, int index,
                           Sums<Tokens>& sums) {
    const RoundedBlock* x[Tokens];
    KERF_UNROLL
    for (int t = 0; t < Tokens; ++t) x[t] = static_cast<const RoundedBlock*>(inputs[t]) + index;

    KERF_UNROLL
    for (int part = 0; part < kBlockQuads / Quads; ++part) {
        Dot<(Decoder::kRun < Quads ? Decoder::kRun : Quads)> dots[Tokens][kStripVectors];
        KERF_UNROLL
        for (int step = 0; step < Quads; ++step) {
            const int quad = part * Quads + step;
            Words codes[kStripVectors];
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v) codes[v] = block.codes(quad, v);
            KERF_UNROLL
            for (int t = 0; t < Tokens; ++t) {
                const auto activations = broadcast_quad(x[t]->codes + quad * kQuadCols);
                KERF_UNROLL
                for (int v = 0; v < kStripVectors; ++v) dots[t][v].add(codes[v], activations, step);
            }
        }
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) {
            const Floats scale = splat(x[t]->scale),
                         sum = splat(Quads == kBlockQuads ? x[t]->sum : x[t]->half_sums[part]);
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v) {
                const Floats offset = multiply_add(scales[part].offset[v], sum, sums.rows[t][v]);
                sums.rows[t][v] = multiply_add(to_floats(dots[t][v].total()), scales[part].scale[v] * scale, offset);
            }
        }
    }
}

// Adds columns [begin, end) of a strip of floats, times those elements of each input.
template <class Decoder, int Tokens>
KERF_INLINE void add_columns(const uint8_t* columns, int begin, int end, const float* const* inputs,
                             Sums<Tokens>& sums) {
#pragma GCC unroll 4
    for (int col = begin; col < end; ++col) {
        Floats weights[kStripVectors];
        KERF_UNROLL
        for (int v = 0; v < kStripVectors; ++v) weights[v] = Decoder::column(columns, col, v);
        KERF_UNROLL
        for (int t = 0; t < Tokens; ++t) {
            const Floats x = splat(inputs[t][col]);
            KERF_UNROLL
            for (int v = 0; v < kStripVectors; ++v) sums.rows[t][v] = multiply_add(weights[v], x, sums.rows[t][v]);
        }
    }
}

}  // namespace
}  // namespace kerf::cpu
