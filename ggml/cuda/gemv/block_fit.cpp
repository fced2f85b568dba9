#include "ggml/cuda/gemv/block_fit.h"

#include <algorithm>

#include "base/numeric.h"
#include "ggml/cuda/device/limits.h"

namespace kerf::cuda {
namespace {

// A block with fewer takes longer to make a table for each lane than it would lose to bank conflicts.
constexpr int kPanelsForTableCopies = 32;

int block_panels(const GemvNeeds& needs) { return needs.tiles * needs.matrices * needs.segments; }

// A warp stalls while the copy engine's queue is full. So a short kernel asks for less at once, and gets to its first
// panels sooner.
int best_stages(const GemvNeeds& needs) { return block_panels(needs) <= 64 ? 2 : 3; }

// The input is needed first, and would queue behind weights that were asked for before it.
int early_stages(const Device& device, const GemvNeeds& needs, int stages) {
    if (!device.dependent_launch) return 0;
    return !needs.starts_early ? 1 : needs.tokens > 1 ? 2 : stages;
}

// `shared_bytes` is left at the end of the input.
GemvLayout lay_out_common(const Device& device, const GemvNeeds& needs, int warps_per_matrix, int stages,
                          int table_copies) {
    GemvLayout layout{needs.blocks,     warps_per_matrix * needs.matrices,
                      warps_per_matrix, ceil_div(1 << 16, warps_per_matrix),
                      stages,           needs.stage_bytes};
    layout.early = early_stages(device, needs, stages);
    layout.segments = needs.segments;
    layout.own_inputs = needs.own_inputs;
    layout.grids = needs.grids;
    layout.tables = needs.tables;
    layout.table_copies = table_copies;
    layout.grids_at = kGemvHeaderBytes + layout.warps * stages * needs.stage_bytes - table_copies * needs.tables.begin;
    layout.segments_at = layout.grids_at + table_copies * needs.tables.end;
    layout.shared_bytes =
        layout.segments_at + (needs.own_inputs ? needs.matrices : 1) * needs.segments * needs.tokens * kSegmentBytes;
    return layout;
}

FewTokensLayout lay_out_few_tokens(const GemvLayout& layout, const GemvNeeds& needs) {
    const int block_tiles = needs.tiles * needs.matrices;
    FewTokensLayout block{layout, needs.tokens, layout.shared_bytes};
    block.partials_at = block.entries_at + block_tiles * kTileEntryBytes;
    block.shared_bytes = block.partials_at + (block_tiles + layout.warps) * needs.tokens * kFactorBytes;
    return block;
}

OneTokenLayout lay_out_one_token(const GemvLayout& layout, const GemvNeeds& needs) {
    // One row more puts neighbouring matrices in different banks.
    const int row_stride = needs.tiles * kTileRows + 1, rows = needs.matrices * row_stride;
    OneTokenLayout block{layout, row_stride, ceil_div(std::clamp(needs.panels, 1, layout.warps_per_matrix), 4),
                         layout.shared_bytes};
    block.partials_at = block.terms_at + rows * kRowTermBytes;
    block.extra_at = block.partials_at + rows * block.quads * static_cast<int>(sizeof(float4));
    block.shared_bytes = block.extra_at + needs.extra_bytes;
    return block;
}

GemvLayout lay_out_tile_streams(const GemvLayout& layout, const GemvNeeds& needs) {
    GemvLayout block = layout;
    block.shared_bytes += needs.extra_bytes;
    return block;
}

template <class Block>
std::optional<Block> fit(const Device& device, const GemvNeeds& needs, int bytes, int fewest_warps, int most_stages,
                         Block (*lay_out)(const GemvLayout&, const GemvNeeds&)) {
    const auto deepest = [&](int warps_per_matrix, int table_copies) -> std::optional<Block> {
        for (int stages = most_stages; stages >= 2; --stages) {
            const Block block = lay_out(lay_out_common(device, needs, warps_per_matrix, stages, table_copies), needs);
            if (block.shared_bytes + kGemvStaticSharedBytes <= bytes) return block;
        }
        return std::nullopt;
    };
    const int best = std::clamp((needs.best_warps + needs.matrices / 2) / needs.matrices, 1, kMostWarpsPerMatrix);
    if (needs.tables.end && block_panels(needs) >= kPanelsForTableCopies)
        if (auto block = deepest(best, 32)) return block;
    for (int warps = best; warps > 0 && warps * needs.matrices >= fewest_warps; --warps)
        if (auto block = deepest(warps, 1)) return block;
    return std::nullopt;
}

// If the registers hold one more warp for each of the `sharing` blocks of a multiprocessor. Tables are copied by all of
// a block's threads, so their blocks have none, unless the kernel has its scout meet the others.
template <class Block>
Block with_scout(Block block, int sharing) {
    block.has_scout = !block.tables.end && sharing * (block.warps + 1) <= kGemvMaxWarps;
    return block;
}

template <class Block>
std::optional<Block> alone(const Device& device, std::optional<Block> block) {
    if (!block) return block;
    block->shared_bytes = std::max(block->shared_bytes, shared_memory_to_limit(device, 1));
    return with_scout(*block, 1);
}

}  // namespace

void GemvNeeds::include(const MatrixLimits& limits) {
    stage_bytes = std::max(stage_bytes, limits.panel_bytes);
    segments = std::max(segments, ceil_div(limits.cols, kSegmentCols));
    panels = std::max(panels, limits.panels);
    own_inputs |= limits.reordered;
    for (const Format& format : limits.formats) tables.include(format.codes);
}

std::optional<FewTokensLayout> fit_few_tokens(const Device& device, const GemvNeeds& needs, int fewest_warps) {
    const int stages = needs.starts_early ? kGemvMaxStages + 1 - needs.matrices : best_stages(needs);
    return alone(device, fit(device, needs, device.shared_memory, fewest_warps, stages, lay_out_few_tokens));
}

std::optional<OneTokenLayout> fit_one_token(const Device& device, const GemvNeeds& needs, int fewest_warps) {
    // Where blocks come in waves, two on a multiprocessor hide each other's beginning and end. The later one should
    // have asked for most of its weights before the next kernel asks for its own.
    constexpr int kFewestWarpsOfTwo = 8, kStagesOfTwo = 3;
    if (needs.blocks > device.multiprocessors) {
        // The registers hold no more warps than one block of the largest size has.
        GemvNeeds halved = needs;
        halved.best_warps = std::min(needs.best_warps, kGemvMaxWarps / 2 / needs.matrices * needs.matrices);
        if (auto block = fit(device, halved, shared_memory_per_block(device, 2), kFewestWarpsOfTwo, kStagesOfTwo,
                             lay_out_one_token))
            return with_scout(*block, 2);
    }
    return alone(device, fit(device, needs, device.shared_memory, fewest_warps, best_stages(needs), lay_out_one_token));
}

std::optional<GemvLayout> fit_tile_streams(const Device& device, const GemvNeeds& needs, int fewest_warps) {
    GemvNeeds with_factors = needs;
    with_factors.stage_bytes += kFactorBytes;
    // These never drain, and more in flight would only keep the kernel's other loads waiting longer.
    constexpr int kStages = 2;
    return alone(device, fit(device, with_factors, device.shared_memory, fewest_warps, kStages, lay_out_tile_streams));
}

}  // namespace kerf::cuda
