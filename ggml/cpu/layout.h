// How weights, activations and the cache lie in memory, for every instruction set alike. Plain data only: code that
// is compiled for one instruction set includes this, and must share no function with the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ggml/graph/step.h"
#include "ggml/weights/weight_type.h"

namespace kerf::cpu {

constexpr int kStripRows = 16;  // rows that are interleaved: each has a 32-bit lane, so no sum crosses lanes
constexpr int kQuadCols = 4;    // byte codes that fill a lane
constexpr int kBlockCols = 32;  // columns are padded to whole blocks
constexpr int kBlockQuads = kBlockCols / kQuadCols;
constexpr int kLineBytes = kStripRows * kQuadCols;

// Integer, iq4 and e2m1 codes multiply rounded activations. The others multiply floats.
constexpr bool takes_rounded(Codes codes) { return !is_float(codes) && codes != Codes::e4m3; }

// Such codes are cut into a low and a high plane, whose widths divide 8.
constexpr int high_bits(Codes codes) { return code_bits(codes) == 6 ? 2 : code_bits(codes) % 2; }
constexpr int low_bits(Codes codes) { return code_bits(codes) - high_bits(codes); }

// A packed matrix is a list of strips, and every field of a strip holds a value for each of its 16 rows:
//   strip   f32 row scale, then a chunk per 256 columns (the last may be short)
//   chunk   with two_level scales, f16 scale [, f16 minimum]; for each group, scale [, zero point or minimum]; blocks
//   block   floats and e4m3: 32 columns, one after another
//           other codes: a line [16 rows, 4 columns] of bytes for each bit of the low plane, then of the high plane.
//           Quad q of a plane of b bits starts at bit q * b % 8 of line q * b / 8.
// Padding is zero.
struct Matrix {
    WeightType type;
    int rows = 0;  // before padding
    int cols = 0;  // after
    int strips = 0;
    int group_shift = 0;                    // log2(type.group)
    int super_bytes = 0;                    // of a chunk's first-level fields
    int scale_bytes = 0, offset_bytes = 0;  // of a group's fields
    int block_bytes = 0;
    size_t strip_bytes = 0;
    const uint8_t* data = nullptr;
};

// 32 activations, rounded to scale * code with |code| <= 127. The scale is not finite if one of them was not.
struct RoundedBlock {
    int8_t codes[kBlockCols];
    float scale;
    float sum;  // of the rounded values
    float half_sums[2];
};

// One KV head's part of a cache page. Both halves are strips of a float matrix, so attention is two matrix products:
//   keys     [4 strips of tokens, head_dim, 16 tokens]
//   values   [strips of head_dim, 64 tokens, 16 dimensions]
//   scales   with fp8: f32 [64] for the keys, then for the values
struct PageLayout {
    int head_dim = 0;
    int padded_dim = 0;  // whole strips
    bool fp8 = false;
    size_t values_offset = 0, scales_offset = 0, bytes = 0;
};

}  // namespace kerf::cpu
