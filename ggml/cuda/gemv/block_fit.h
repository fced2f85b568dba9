// Fitting a matrix-vector kernel's block to a card: its warps, the depth of their rings, and its shared memory.
#pragma once

#include <optional>

#include "ggml/cuda/kernels.h"
#include "ggml/exec/device.h"

namespace kerf::cuda {

constexpr int kReservedSharedBytes = 1024;  // that the system takes from each block

// What a block may use if two are to share a multiprocessor.
inline int half_of_shared_memory(const Device& device) { return (device.shared_memory - kReservedSharedBytes) / 2; }

struct MatvecNeeds {
    int tokens = 1, jobs = 1, blocks = 0;
    int tiles = 0, segments = 0, panels = 0, stage_bytes = 0;  // the most of any job; the panels are those of one tile
    bool own_inputs = false;
    bool starts_early = false;  // well before its input is ready
    int best_warps = 16;
    int extra_bytes = 0;  // see SoloBlock::extra_at
};

// These give the block as many warps and stages as pay off and fit; nothing if that is under `fewest_warps`.
std::optional<MatvecBlock> fit_matvec(const Device& device, const MatvecNeeds& needs, int fewest_warps);
std::optional<SoloBlock> fit_solo(const Device& device, const MatvecNeeds& needs, int fewest_warps);

}  // namespace kerf::cuda
