#include "ggml/cuda/gemv/block_fit.h"

#include <algorithm>

#include "base/numeric.h"

namespace kerf::cuda {
namespace {

constexpr int kStaticSharedBytes = 384;  // of a matrix-vector kernel, at most

// A warp stalls while the copy engine's queue is full. So a short kernel asks for less at once, and gets to its first
// panels sooner.
int best_stages(const MatvecNeeds& needs) { return needs.tiles * needs.jobs * needs.segments <= 64 ? 2 : 3; }

// The input is needed first, and would queue behind weights that were asked for before it.
int early_stages(const Device& device, const MatvecNeeds& needs, int stages) {
    return !device.dependent_launch ? 0 : needs.starts_early ? stages : 1;
}

// `shared_bytes` is left at the end of the input.
Teams lay_out_teams(const Device& device, const MatvecNeeds& needs, int team, int stages) {
    Teams teams{needs.blocks, team * needs.jobs, team, ceil_div(1 << 16, team), stages, needs.stage_bytes};
    teams.early = early_stages(device, needs, stages);
    teams.segments = needs.segments;
    teams.own_inputs = needs.own_inputs;
    teams.segments_at = kMatvecHeaderBytes + teams.warps * stages * needs.stage_bytes;
    teams.shared_bytes =
        teams.segments_at + (needs.own_inputs ? needs.jobs : 1) * needs.segments * needs.tokens * kSegmentBytes;
    return teams;
}

MatvecBlock lay_out_matvec(const Teams& teams, const MatvecNeeds& needs) {
    const int strips = needs.tiles * needs.jobs;
    MatvecBlock block{teams, needs.tokens, teams.shared_bytes};
    block.partials_at = block.strips_at + strips * kStripEntryBytes;
    block.shared_bytes = block.partials_at + (strips + teams.warps) * needs.tokens * kFactorBytes;
    return block;
}

SoloBlock lay_out_solo(const Teams& teams, const MatvecNeeds& needs) {
    // One row more puts neighbouring jobs in different banks.
    const int row_stride = round_up(needs.tiles, needs.tokens) * kTileRows + 1, rows = needs.jobs * row_stride;
    SoloBlock block{teams, row_stride, ceil_div(std::clamp(needs.panels, 1, teams.team), 4), teams.shared_bytes};
    block.partials_at = block.terms_at + rows * kSoloTermBytes;
    block.extra_at = block.partials_at + rows * block.quads * static_cast<int>(sizeof(float4));
    block.shared_bytes = block.extra_at + needs.extra_bytes;
    return block;
}

template <class Block>
std::optional<Block> fit(const Device& device, const MatvecNeeds& needs, int bytes, int fewest_warps, int most_stages,
                         Block (*lay_out)(const Teams&, const MatvecNeeds&)) {
    for (int team = std::clamp((needs.best_warps + needs.jobs / 2) / needs.jobs, 1, kSoloMaxTeam);
         team > 0 && team * needs.jobs >= fewest_warps; --team) {
        for (int stages = most_stages; stages >= 2; --stages) {
            const Block block = lay_out(lay_out_teams(device, needs, team, stages), needs);
            if (block.shared_bytes + kStaticSharedBytes <= bytes) return block;
        }
    }
    return std::nullopt;
}

// A kernel that starts early would otherwise put two blocks on some multiprocessors and none on others.
template <class Block>
std::optional<Block> alone(const Device& device, std::optional<Block> block) {
    if (block) block->shared_bytes = std::max(block->shared_bytes, half_of_shared_memory(device) + kStaticSharedBytes);
    return block;
}

}  // namespace

std::optional<MatvecBlock> fit_matvec(const Device& device, const MatvecNeeds& needs, int fewest_warps) {
    const int stages = needs.starts_early ? kMatvecMaxStages + 1 - needs.jobs : best_stages(needs);
    return alone(device, fit(device, needs, device.shared_memory, fewest_warps, stages, lay_out_matvec));
}

std::optional<SoloBlock> fit_solo(const Device& device, const MatvecNeeds& needs, int fewest_warps) {
    // Where blocks come in waves, two on a multiprocessor hide each other's beginning and end.
    constexpr int kFewestWarpsOfTwo = 8;
    const int stages = best_stages(needs);
    if (needs.blocks > device.multiprocessors) {
        if (auto block = fit(device, needs, half_of_shared_memory(device), kFewestWarpsOfTwo, stages, lay_out_solo))
            return block;
    }
    return alone(device, fit(device, needs, device.shared_memory, fewest_warps, stages, lay_out_solo));
}

}  // namespace kerf::cuda
