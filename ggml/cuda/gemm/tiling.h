// How a GEMM is cut into output tiles, and how those are shared among a card's thread blocks. It needs no CUDA, so it
// is tested on the host.
//
// A warp multiplies two row tiles by all of its block's tokens, so an output tile is 32 rows for each warp by up to 128
// tokens. Tiles that would leave a wave of blocks partly empty are split along K instead (stream-K): their K is laid
// end to end, and each block takes an equal stretch of it. A second kernel adds the partial sums in a fixed order.
#pragma once

#include <span>

#include "ggml/cuda/weights/format.h"
#include "ggml/exec/device.h"

namespace kerf::cuda {

constexpr int kWarpRows = 2 * kTileRows;
constexpr int kMostGemmTokens = 128, kMostGemmStages = 4;
constexpr int kLeadingWarps = 4;  // that copy the tokens. A block has just these, or as many more

// K is split, and activations are padded, in units of two K-tiles.
constexpr int kUnitCols = 2 * kTileCols;

// One K-tile of one token's activations in 8 bits.
struct Int8KTile {
    int8_t codes[kTileCols];
    alignas(16) float scales[kTileCols / 32];
    // In f16, of the rounded values. A unit's second K-tile has the mean of each 16 of the unit. Its first has those of
    // each 32, in turns: of an even unit and zeros, or of the unit before and of an odd unit.
    alignas(16) uint16_t means[kUnitCols / 16];
};

constexpr int operand_k_tile_bytes(bool int8) { return int8 ? static_cast<int>(sizeof(Int8KTile)) : 2 * kTileCols; }

// The int8 GEMM's loops for some codes, by the columns that share a scale. That for 16 is slower, and takes any group.
// Only those that published formats use are compiled.
struct Int8Groups {
    bool of_16, of_32;
};
constexpr Int8Groups int8_groups(Codes codes) {
    const bool fine = codes == Codes::int2 || codes == Codes::int3 || codes == Codes::int6 ||
                      (has_table(codes) && codes != Codes::iq3_xxs && codes != Codes::iq3_s);
    return {.of_16 = fine || codes == Codes::e2m1, .of_32 = has_signed_codes(codes) && !fine};
}
constexpr bool has_int8_gemm(const Format& format) {
    const Int8Groups groups = int8_groups(format.codes);
    return groups.of_16 || (groups.of_32 && format.group_shift >= 5);
}

// There are kernels for 64 and 128 tokens, and in f16 for 16 and 32 too. Each takes any number up to that.
constexpr int kernel_tokens(int tokens, bool int8) {
    return tokens > 64 ? 128 : tokens > 32 || int8 ? 64 : tokens > 16 ? 32 : 16;
}

// What the registers of a multiprocessor hold.
constexpr int most_gemm_warps(int tokens) { return tokens <= 32 ? 16 : 8; }

// The K-tiles in one pipeline stage, which never spans two panels. Two halve the barriers, where a GeForce card's
// shared memory has room for them.
constexpr int stage_k_tiles(int tokens, bool int8, int panel_k_tiles) {
    return !int8 && tokens <= 64 && panel_k_tiles > (tokens <= 32 ? 1 : 2) ? 2 : 1;
}

// One token's share of a stage. The padding puts neighbouring tokens in different banks.
constexpr int token_stage_bytes(int k_tiles, bool int8) { return k_tiles * operand_k_tile_bytes(int8) + 16; }

// A panel's header is loaded once, beside the stages. This many are in use at a time.
constexpr int header_buffers(int stages, int stages_per_panel) {
    return 1 + (stages - 2 + stages_per_panel) / stages_per_panel;
}

// The start of a block's shared memory: a scale and an offset for each token, and then a factor and a bias for each
// row.
constexpr int kTileTokensBytes = 8 * kMostGemmTokens, kWarpTermsBytes = 8 * kWarpRows;

// A warp transposes 8-bit weights, and then its results, through shared memory of its own.
constexpr int kWeightTransposeBytes = kTileRows * kTileCols;
constexpr int kResultStride = kWarpRows + 4, kResultTokens = 32;

// A unit may be copied whole even if the matrix ends inside it, so this much memory must follow any weight.
constexpr int kWeightOverreadBytes = kTileRows * kTileCols;

// A thread block and its shared memory.
struct GemmBlock {
    bool int8;
    int warps, tokens, stages;
    int per_multiprocessor;
    int stages_at, headers_at, transposes_at, shared_bytes;
    int stage_bytes;   // the tokens, and then each warp's weights
    int token_bytes;   // of all tokens, in one stage
    int weight_bytes;  // of one row tile, in one stage
    int header_bytes;  // of one row tile, in all its header buffers
};

struct GemmNeeds {
    std::span<const Format> formats;  // of every matrix that the launch may meet
    bool int8 = false;
    int tokens = 0;        // that a block should take
    bool grouped = false;  // of experts, whose blocks are many and short
};

// The block takes fewer tokens than wanted, and then has fewer warps, if shared memory is short. Stages differ by
// kernel, so that some tokens fit does not mean that fewer do.
GemmBlock fit_gemm_block(const Device& device, const GemmNeeds& needs);

// Tiles [0, whole_tiles) have a block each. The units of the others are shared by `split_blocks` further blocks.
struct GemmGrid {
    int output_tiles, units;  // the second is of one tile
    int whole_tiles, split_blocks;

    KERF_HOST_DEVICE int split_units() const { return (output_tiles - whole_tiles) * units; }

    // Counted from the first unit of the first split tile.
    KERF_HOST_DEVICE int first_unit(int split_block) const { return split_block * split_units() / split_blocks; }
    KERF_HOST_DEVICE int block_of(int unit) const { return ((unit + 1) * split_blocks - 1) / split_units(); }

    // Only a block's first and last tile can be partial, so it has two places for partial sums.
    KERF_HOST_DEVICE int partial_of(int split_block, int split_tile) const {
        return 2 * split_block + (first_unit(split_block) < split_tile * units);
    }
};

// Chooses the split of K that should take the least time. Its partial sums fit in `partial_floats`.
GemmGrid plan_gemm_grid(const Device& device, const GemmBlock& block, int output_tiles, int units,
                        int64_t partial_floats);

}  // namespace kerf::cuda
