// How weights lie in GPU memory: one layout per type, read by decode and prefill alike.
//
// A matrix is a list of row tiles, of 16 rows each. A row tile is 16 row factors and then its panels, left to right. A
// panel is a header of scales and up to four K-tiles of 64 columns: about 2 KiB. In a K-tile, lane 4g + t holds columns
// [16t, 16t + 16) of rows g and g + 8, which is what it feeds the tensor cores. So a lane needs one scale per row and
// K-tile, whatever the group size, and only the last K-tile is padded.
//
//   row tile:  | factors | header | K-tile | K-tile | K-tile | K-tile | header | K-tile | ...
//
// Tensor cores get f16. To keep every format inside its range, each row's scales (or its float weights) are multiplied
// by a power of two that puts the largest near 2^15, and the row factor undoes that on the f32 sum. The shift loses
// nothing down to 2^-23 of the row's largest scale, which is below what that sum resolves.
#pragma once

#include "ggml/graph/gating.h"
#include "ggml/weights/weight_type.h"

namespace kerf::cuda {

constexpr int kTileRows = 16, kTileCols = 64;
constexpr int kFactorBytes = kTileRows * sizeof(float);

struct Format {
    Codes codes;    // never bf16, which is stored as f16
    Scales scales;  // likewise
    Offsets offsets;
    uint8_t group_shift;  // log2 of the columns per scale, at most a panel's
    uint16_t header_bytes, offsets_at, k_tile_bytes, panel_k_tiles;

    // For codes with a table (grid_tables.h).
    uint16_t table_at;  // in units of 16 bytes
    uint8_t high_bits;  // of an index, beyond 8
    bool has_signs;
    const uint8_t* grids;  // all tables

    KERF_HOST_DEVICE int panel_bytes() const { return header_bytes + panel_k_tiles * k_tile_bytes; }
    bool operator==(const Format&) const = default;
};

constexpr int kMagnitudeBytes = 16;              // at the start of a table
constexpr int kBlockScaleBytes = 2 * kTileRows;  // at the start of a header of two-level scales

// Binary and ternary codes are looked up like those of a grid, which spares them dequantizers of their own.
constexpr bool has_table(Codes codes) { return codes >= Codes::binary; }

constexpr int k_tile_bytes_of(Codes codes) { return kTileRows * kTileCols / 8 * octet_bits(codes) / 8; }

// Whether the codes are small integers but for a factor, so that the integer tensor cores take them as they are.
constexpr bool has_signed_codes(Codes codes) {
    return is_integer(codes) || codes == Codes::iq4 || codes == Codes::e2m1 || has_table(codes);
}

// The header holds, for each group and each g, the values of rows g and g + 8 side by side:
//   f16, f32, e8m0, e4m3   [groups][8] scales; then, from offsets_at, [groups][8] zero points (u8) or minimums (f16)
//   two_level              [8] f16 scales, [8] negated f16 minimums if any; then, from offsets_at, [groups][8] of:
//                          two sub-scales + 128; or scale, minimum, scale, minimum in bytes (in nibbles for int2)
//                          or, for a grid's sub-scales 2n + 1, the two n in a byte
// An e8m0 scale is stored as the high byte of an f16.
//
// With a table, a lane has four or eight indices in a K-tile, first those of row g. The K-tile is these planes:
//   low     [32 lanes] the indices' low bytes
//   signs   if any, [32 lanes] words: the lane's quad q of four columns has bit 7 - q of each byte
//   high    if any, b = 1, 2 or 4 bits of each index. 8 / b lanes share as many bytes as one has in `low`, with the
//           first lane in their lowest bits. A fifth bit has a plane of its own

// A packed matrix with its bias, as kernels see it.
struct Matrix {
    const uint8_t* tiles;
    const int* order;   // [K-tiles * 64] or null: the input that each column multiplies, or -1
    const float* bias;  // [rows] or null
    int rows, inputs, k_tiles, tile_bytes;
    Format format;

    KERF_HOST_DEVICE int tile_count() const { return (rows + kTileRows - 1) / kTileRows; }
    KERF_HOST_DEVICE int cols() const { return k_tiles * kTileCols; }
    KERF_HOST_DEVICE const uint8_t* tile(int index) const { return tiles + static_cast<int64_t>(index) * tile_bytes; }
    KERF_HOST_DEVICE const uint8_t* panel(int tile_index, int index) const {
        return tile(tile_index) + kFactorBytes + index * format.panel_bytes();
    }
    KERF_HOST_DEVICE const float* factor(int row) const {
        return reinterpret_cast<const float*>(tile(row / kTileRows)) + row % kTileRows;
    }
};

// Kernels hold each four columns in the order 0, 2, 1, 3, in which one mask lifts a pair out of four packed bytes.
// Activations are staged in the same order, so products are unchanged. The mapping is its own inverse.
KERF_HOST_DEVICE constexpr int operand_column(int column) {
    return (column & ~3) | (column & 1) << 1 | (column >> 1 & 1);
}

}  // namespace kerf::cuda
