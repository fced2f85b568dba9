// The GEMV: products with up to kGemvTokens tokens, which are bound by memory and by the latency of a launch. For dense
// matrices it also takes a few more, in a second mma.
#pragma once

#include "ggml/cuda/recurrent/kernels.h"
#include "ggml/cuda/rowwise.h"
#include "ggml/cuda/weights/grid_tables.h"

namespace kerf::cuda {

constexpr int kGemvMaxWarps = 32, kGemvMaxThreads = 32 * kGemvMaxWarps, kGemvMaxStages = 4;
constexpr int kGemvMaxMatrices = 16;  // matrices that one block multiplies by
constexpr int kSegmentKTiles = 4, kSegmentCols = kSegmentKTiles * kTileCols;
constexpr int kGemvHeaderBytes = 1152, kTileEntryBytes = 144;
constexpr int kGemvStaticSharedBytes = 512;  // at most
constexpr int kMostDenseGemvTokens = 12;

// 256 columns of one token, in f16 and in operand order. Its size puts neighbouring tokens in different banks.
struct Segment {
    uint4 values[32];
    float totals[8];       // of each 32 values
    float scale, squares;  // what to multiply products by; and of x, for a norm over the whole row
};
constexpr int kSegmentBytes = sizeof(Segment);

// A block's warps, their pipelines and its input. A header and the pipelines come first in its shared memory.
struct GemvLayout {
    int blocks, warps;
    int warps_per_matrix, warps_inverse;  // the second is 2^16 over the first, rounded up
    int stages, stage_bytes;
    int early;        // stages that are loaded before the input is
    int segments;     // of the input, or of one split of K
    bool own_inputs;  // each matrix prepares an input of its own
    int segments_at, shared_bytes;
    const uint8_t* grids;  // as in Format
    TableRange tables;     // which the block copies to shared memory
    int table_copies;      // 1, or one for each lane in its own bank, so that look-ups never conflict
    int grids_at;          // where all tables would start there
    bool has_scout;        // one more warp (roles.cuh)

    KERF_HOST_DEVICE int working_threads() const { return 32 * warps; }
    int threads() const { return 32 * (warps + has_scout); }
};

// For one token (one_token.cuh).
struct OneTokenLayout : GemvLayout {
    int row_stride, quads;  // rows from one matrix's terms to the next one's; float4s of partial sums per row
    int terms_at, partials_at;
    int extra_at;  // what the kernel asked for itself
};
constexpr int kMostWarpsPerMatrix = 16, kRowTermBytes = 16;
constexpr int kFusedTaps = 4, kChannelBytes = 32;  // the only length of convolution that a GEMV takes

// For several tokens (few_tokens.cuh).
constexpr int kFewTokensWarps = 16;  // at most, besides the scout
struct FewTokensLayout : GemvLayout {
    int tokens;
    int entries_at, partials_at;
};

// Weights that a later kernel reads, and how many bytes of them each block prefetches.
struct Upcoming {
    const uint8_t* first;
    int bytes, share;
};

struct LinearPart {
    Matrix matrix;
    float* out;
    ConvView conv;
    int first_block, tiles_per_block;
};

struct LinearParts {
    static constexpr int kMax = 4;
    int count;
    bool paired;  // all[0].out = pair(part 0, part 1), and each block takes the same tiles of both
    Gating pair;
    LinearPart all[kMax];

    KERF_HOST_DEVICE int index_of(int block) const {
        int index = 0;
        for (int i = 1; i < kMax; ++i) index += !paired && i < count && block >= all[i].first_block;
        return index;
    }
};

struct OneTokenLinearArgs {
    OneTokenLayout block;
    Input input;
    const float* residual;
    const TokenInfo* token;
    Upcoming upcoming;
    LinearParts parts;
};

struct FewTokensLinearArgs {
    FewTokensLayout block;
    Input input;
    Segment* prepared;  // if set, a kernel of its own prepares the input here, once for all blocks
    const float* residual;
    const TokenInfo* tokens;  // null unless a part has a convolution
    Upcoming upcoming;

    // Split-K, for an input too large for shared memory: a second kernel adds the sums of the splits.
    int ranges, k_splits, block_tiles;
    float* split_sums;  // [ranges, k_splits, tokens, split_floats()]
    KERF_HOST_DEVICE int split_floats() const { return block_tiles * kTileRows + 1; }

    LinearParts parts;
};

void launch_one_token_linear(const Stream& stream, const OneTokenLinearArgs& args);
void launch_few_tokens_linear(const Stream& stream, const FewTokensLinearArgs& args);

}  // namespace kerf::cuda
