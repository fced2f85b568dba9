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

// Floats and e4m3 multiply floats. All other codes are small integers but for a factor, and take rounded activations.
constexpr bool takes_rounded(Codes codes) { return !is_float(codes) && codes != Codes::e4m3; }

// Integer codes but int6, and binary, iq4 and e2m1 ones, are cut into a low and a high plane, whose widths divide 8.
constexpr int high_bits(Codes codes) { return code_bits(codes) == 3 || code_bits(codes) == 5; }
constexpr int low_bits(Codes codes) { return code_bits(codes) - high_bits(codes); }

// A narrow line is a line whose bytes have only 1, 2 or 4 bits, so that several rows share a word. With n words, row r
// is in word r % n, from bit r / n * bits of each byte.
constexpr int narrow_words(int bits) { return 2 * bits; }
constexpr int narrow_line_bytes(int bits) { return kLineBytes * bits / 8; }

// The bit above a column's place in GridShape::magnitudes. Grids of 8 columns have only three magnitudes.
constexpr int grid_sign_bit(Codes codes) { return grid_shape(codes).length == 8 ? 2 : 3; }

// int8 codes are stored with these bits flipped: as signed bytes, which is how the slowest dot products take them.
constexpr uint32_t kTopBits = 0x80808080;

constexpr int kTernaryDigits = 5;  // that a byte holds

constexpr int block_bytes(Codes codes) {
    return codes == Codes::ternary ? kLineBytes + (kBlockQuads - kTernaryDigits) * narrow_line_bytes(2)
                                   : octet_bits(codes) * kLineBytes / 8;
}

// A packed matrix is a list of strips, and every field of a strip holds a value for each of its 16 rows:
//   strip   f32 row scale, then a chunk per 256 columns (the last may be short)
//   chunk   with two_level scales, f16 scale [, f16 minimum]; for each group, scale [, zero point or minimum]; blocks
//   block   floats and e4m3: 32 columns, one after another. In bf16 two share a row's word, which spares
//           widening them
//           ternary: a line of bytes that each hold a column of quads 0 to 4, as the digits in base 3 of a fraction
//           of 256, with 128 added; then a narrow line for each other quad
//           grids: the low bytes of the indices, a line for vectors of 8 columns and two for those of 4, of which the
//           first has the even quads; any signs, in a line where quad q has bit q / 2 + q % 2 * 4 of each byte; and for
//           each line of low bytes, any high bits in a narrow line
//           int6: three lines a, b and c for every four quads. Their bytes hold the first three quads in the low 6
//           bits. The top bits are such that the fourth is the low 6 bits of each byte of the word a >> 2 ^ b >> 4 ^ c
//           >> 6 other codes: a line [16 rows, 4 columns] of bytes for each bit of the low plane, then of the high
//           plane. Quad q of a plane of b bits starts at bit q * b % 8 of line q * b / 8.
// A grid's sub-scale 2n + 1 is stored as n: row r has nibble r / 2 of word r % 2.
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
    // For grid codes: their vectors (grids.h), but byte i has column i in its low nibble and 4 + i in its high one,
    // and a nibble's sign is at grid_sign_bit.
    const uint32_t* grid = nullptr;
};

// Where the lines of a block of grid codes are.
template <Codes Kind>
struct GridBlock {
    static constexpr GridShape kShape = grid_shape(Kind);
    static constexpr int kIndexLines = 8 / kShape.length, kHighBits = kShape.index_bits - 8;
    static constexpr bool kHasSigns = kShape.has_signs;
    static constexpr int kSignsAt = kIndexLines * kLineBytes, kHighAt = kSignsAt + (kHasSigns ? kLineBytes : 0);
    static constexpr int kHighLineBytes = narrow_line_bytes(kHighBits);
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
