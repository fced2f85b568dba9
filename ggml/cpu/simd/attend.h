// Attention over one cache page, with a running softmax.
#pragma once

#include "ggml/cpu/simd/tile.h"

namespace kerf::cpu {
namespace {

// out[row] += columns [begin, end) of a strip, times inputs[row].
template <class Decoder, int Rows>
[[gnu::noinline]] void add_cached_tile(const uint8_t* strip, int begin, int end, const float* inputs, int input_stride,
                                       float* out, int out_stride) {
    const float* x[Rows];
    KERF_UNROLL
    for (int row = 0; row < Rows; ++row) x[row] = inputs + row * input_stride;
    Sums<Rows> sums;
    sums.read(out, out_stride);
    constexpr int kStep = 4;  // columns that fill whole lines
    for (; begin + kStep <= end; begin += kStep) {
        prefetch(strip, begin * Decoder::kColumnBytes + kStreamAhead, kStep * Decoder::kColumnBytes / kLineBytes);
        add_columns<Decoder>(strip, begin, begin + kStep, x, sums);
    }
    for (; begin < end; ++begin) add_columns<Decoder>(strip, begin, begin + 1, x, sums);
    sums.write(out, out_stride);
}

template <class Decoder>
void add_cached_strip(const uint8_t* strip, int begin, int end, int rows, const float* inputs, int input_stride,
                      float* out, int out_stride) {
    for_tiles<kFloatTile>(rows, [&]<class Tile>(Tile, int row) {
        add_cached_tile<Decoder, Tile::kValue>(strip, begin, end, inputs + row * input_stride, input_stride,
                                               out + row * out_stride, out_stride);
    });
}

// Turns one row's scores into weights for the values, and brings what it has summed so far to the new maximum.
// `scales` is null, or holds a factor for each key and then for each value.
inline void update_softmax(float* scores, int begin, int end, const float* scales, int row, int padded_dim,
                           const Queries& queries) {
    constexpr float kMasked = -__builtin_inff();
    constexpr int32_t kIndices[kStripRows] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const int first = begin / kLanes * kLanes;
    const float previous = queries.maxima[row];
    Floats largest = splat(previous);
    for (int i = first; i < end; i += kLanes) {
        const Ints token = load<Ints>(kIndices) + i;
        Floats score = load_floats(scores + i);
        if (scales) score *= load_floats(scales + i) * kE4m3Unit;
        score = ((token >= begin) & (token < end)) ? score : splat(kMasked);
        store_floats(scores + i, score);
        largest = most(largest, score);
    }

    const float maximum = max_lanes(largest);
    Floats total{};
    for (int i = first; i < end; i += kLanes) {
        const Floats weight = exponential(load_floats(scores + i) - maximum);
        total += weight;
        store_floats(scores + i, scales ? weight * (load_floats(scales + kPageTokens + i) * kE4m3Unit) : weight);
    }
    if (maximum != previous) {
        const Floats shrink = exponential(splat(previous - maximum));
        float* values = queries.values + row * padded_dim;
        for (int i = 0; i < padded_dim; i += kLanes) store_floats(values + i, load_floats(values + i) * shrink);
        queries.totals[row] *= shrink[0];
        queries.maxima[row] = maximum;
    }
    queries.totals[row] += sum_lanes(total);
}

template <class Decoder>
void attend_to(const PageLayout& layout, const uint8_t* page, int begin, int end, const Queries& queries) {
    alignas(kLineBytes) float scores[Queries::kMaxRows * kPageTokens];
    __builtin_memset(scores, 0, sizeof(float) * queries.rows * kPageTokens);
    for (int strip = begin / kStripRows; strip * kStripRows < end; ++strip)
        add_cached_strip<Decoder>(page + strip * layout.head_dim * Decoder::kColumnBytes, 0, layout.head_dim,
                                  queries.rows, queries.queries, layout.padded_dim, scores + strip * kStripRows,
                                  kPageTokens);

    const float* scales = layout.fp8 ? reinterpret_cast<const float*>(page + layout.scales_offset) : nullptr;
    for (int row = 0; row < queries.rows; ++row)
        update_softmax(scores + row * kPageTokens, begin, end, scales, row, layout.padded_dim, queries);

    for (int strip = 0; strip * kStripRows < layout.padded_dim; ++strip)
        add_cached_strip<Decoder>(page + layout.values_offset + strip * kPageTokens * Decoder::kColumnBytes, begin, end,
                                  queries.rows, scores, kPageTokens, queries.values + strip * kStripRows,
                                  layout.padded_dim);
}

inline void attend(const PageLayout& layout, const uint8_t* page, int begin, int end, const Queries& queries) {
    if (layout.fp8) return attend_to<FloatDecoder<Codes::e4m3>>(layout, page, begin, end, queries);
    attend_to<FloatDecoder<Codes::f16>>(layout, page, begin, end, queries);
}

}  // namespace
}  // namespace kerf::cpu
