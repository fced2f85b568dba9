// Fitting a GEMV's block to a card: its warps, the depth of their pipelines, and its shared memory.
#pragma once

#include <optional>

#include "ggml/cuda/gemv/kernels.h"
#include "ggml/exec/device.h"

namespace kerf::cuda {

struct GemvNeeds {
    int tokens = 1, matrices = 1, blocks = 0;
    int tiles = 0, segments = 0, panels = 0,
        stage_bytes = 0;  // the most of any matrix; the panels are those of one tile
    bool own_inputs = false;
    bool starts_early = false;  // well before its input is ready
    int best_warps = 16;
    int extra_bytes = 0;  // see OneTokenLayout::extra_at
    int prologue_bytes =
        0;  // from GemvLayout::segments_at on, which the kernel is done with before it prepares the input
    const uint8_t* grids = nullptr;
    TableRange tables;  // of all matrices
};

// These give the block as many warps and stages as pay off and fit; nothing if that is under `fewest_warps`.
std::optional<FewTokensLayout> fit_few_tokens(const Device& device, const GemvNeeds& needs, int fewest_warps);
std::optional<OneTokenLayout> fit_one_token(const Device& device, const GemvNeeds& needs, int fewest_warps);

}  // namespace kerf::cuda
