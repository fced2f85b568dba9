#include "ggml/cuda/gemm/tiling.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/cuda/device/limits.h"

namespace kerf::cuda {
namespace {

GemmBlock lay_out(const GemmNeeds& needs, int warps, int tokens, int stages) {
    GemmBlock block{.int8 = needs.int8, .warps = warps, .tokens = tokens, .stages = stages};
    const int kernel = kernel_tokens(tokens, needs.int8);
    for (const Format& format : needs.formats) {
        const int k_tiles = stage_k_tiles(kernel, needs.int8, format.panel_k_tiles);
        block.token_bytes = std::max(block.token_bytes, tokens * token_stage_bytes(k_tiles, needs.int8));
        block.weight_bytes = std::max(block.weight_bytes, k_tiles * format.k_tile_bytes);
        block.header_bytes =
            std::max(block.header_bytes, header_buffers(stages, format.panel_k_tiles / k_tiles) * format.header_bytes);
    }
    block.stage_bytes = block.token_bytes + 2 * warps * block.weight_bytes;
    block.stages_at = kTileTokensBytes + warps * kWarpTermsBytes;
    block.headers_at = block.stages_at + stages * block.stage_bytes;
    block.transposes_at = block.headers_at + 2 * warps * block.header_bytes;
    // The kernel reads 16 tokens ahead, past the last stage, and its results later take the place of the stages.
    const int read_ahead = block.headers_at - 2 * warps * block.weight_bytes + 16 * block.token_bytes / tokens;
    const int results = block.stages_at + warps * std::min(kernel, kResultTokens) * kResultStride * 4;
    block.shared_bytes =
        std::max({block.transposes_at + (needs.int8 ? warps * kWeightTransposeBytes : 0), read_ahead, results});
    return block;
}

// With as many stages as fit, or with none.
GemmBlock deepest(const Device& device, const GemmNeeds& needs, int warps, int tokens, int per_multiprocessor) {
    const int bytes = shared_memory_per_block(device, per_multiprocessor);
    for (int stages = kMostGemmStages; stages >= 2; --stages) {
        GemmBlock block = lay_out(needs, warps, tokens, stages);
        if (block.shared_bytes > bytes) continue;
        block.per_multiprocessor = per_multiprocessor;
        if (!needs.grouped)
            block.shared_bytes = std::max(block.shared_bytes, shared_memory_to_limit(device, per_multiprocessor));
        return block;
    }
    return {};
}

}  // namespace

GemmBlock fit_gemm_block(const Device& device, const GemmNeeds& needs) {
    const int wanted = round_up(std::min(needs.tokens, kMostGemmTokens), 16);
    // Wide blocks read the tokens least often. Experts' blocks are short, so two hide each other's start and end. A
    // second block of a dense product would only double the partial sums.
    constexpr int kDenseWarps = 2 * kLeadingWarps;
    static_assert(most_gemm_warps(1) / 2 == kDenseWarps);
    for (int warps = most_gemm_warps(wanted) / 2; needs.grouped && warps >= kLeadingWarps; warps /= 2)
        if (const GemmBlock block = deepest(device, needs, warps, wanted, 2); block.stages) return block;
    for (int warps = kDenseWarps; warps >= kLeadingWarps; warps /= 2)
        for (int tokens = wanted; tokens >= std::min(wanted, warps > kLeadingWarps ? 64 : 16); tokens -= 16)
            if (const GemmBlock block = deepest(device, needs, warps, tokens, 1); block.stages) return block;
    throw Error(Status::unsupported, "{} has too little shared memory for a matrix product", device.name());
}

GemmGrid plan_gemm_grid(const Device& device, const GemmBlock& block, int output_tiles, int units,
                        int64_t partial_floats) {
    const int wave = device.multiprocessors * block.per_multiprocessor, left = output_tiles % wave;
    const int tile_floats = block.warps * kWarpRows * block.tokens;
    const GemmGrid unsplit{.output_tiles = output_tiles, .units = units, .whole_tiles = output_tiles};
    const int most_blocks =
        static_cast<int>(std::min<int64_t>({wave, partial_floats / (2 * tile_floats), left * units}));
    if (most_blocks <= left) return unsplit;

    // Times are in clocks. Below 32 tokens a unit's time is that of dequantizing it.
    constexpr int kReductionClocks = 3000, kRestartClocks = 2500, kL2BytesPerClock = 24;
    const double unit_clocks = 2.0 * block.warps * kWarpRows * kUnitCols * std::max(block.tokens, 32) *
                               block.per_multiprocessor / gemm_operations_per_clock(device, block.int8);
    const double reduction = kReductionClocks + 2.0 * sizeof(float) * tile_floats / kL2BytesPerClock;
    const int splits = most_blocks / left;
    // An aligned split gives each block one stretch of one tile, so its pipeline never restarts.
    const double whole = units * unit_clocks;
    const double aligned = ceil_div(units, splits) * unit_clocks + reduction;
    const double streamed = ceil_div(left * units, most_blocks) * unit_clocks + 1.5 * reduction + kRestartClocks;
    if (whole <= std::min(aligned, streamed)) return unsplit;
    return {.output_tiles = output_tiles,
            .units = units,
            .whole_tiles = output_tiles - left,
            .split_blocks = aligned <= streamed ? left * splits : most_blocks};
}

}  // namespace kerf::cuda
