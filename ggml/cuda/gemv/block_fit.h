// Fitting a GEMV's block to a card: its warps, the depth of their pipelines, and its shared memory.
#pragma once

#include <optional>
#include <vector>

#include "ggml/cuda/gemv/kernels.h"
#include "ggml/exec/device.h"

namespace kerf::cuda {

// The most that any of some matrices asks of a kernel.
struct MatrixLimits {
    int panel_bytes = 0, cols = 0, panels = 0;
    bool reordered = false;
    std::vector<Format> formats;  // each once
};

struct GemvNeeds {
    int tokens = 1, matrices = 1, blocks = 0;
    // The most of any matrix. The panels are those of one tile.
    int tiles = 0, segments = 0, panels = 0, stage_bytes = 0;
    bool own_inputs = false;
    bool starts_early = false;  // well before its input is ready
    int best_warps = kFewTokensWarps;
    int extra_bytes = 0;  // see OneTokenLayout::extra_at
    const uint8_t* grids = nullptr;
    TableRange tables;  // of all matrices

    void include(const MatrixLimits& limits);
};

// These give the block as many warps and stages as pay off and fit; nothing if that is under `fewest_warps`.
std::optional<FewTokensLayout> fit_few_tokens(const Device& device, const GemvNeeds& needs, int fewest_warps);
std::optional<OneTokenLayout> fit_one_token(const Device& device, const GemvNeeds& needs, int fewest_warps);

// For a TileStream in each warp. `needs.extra_bytes` follow the input.
std::optional<GemvLayout> fit_tile_streams(const Device& device, const GemvNeeds& needs, int fewest_warps);

}  // namespace kerf::cuda
