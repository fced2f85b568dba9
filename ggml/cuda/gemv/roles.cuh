// Which rows a block of a GEMV takes, what each of its warps does, and where they meet.
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {

// The rows of its matrices that a block takes.
struct RowRange {
    int first_tile, tiles, first_row, rows;

    __device__ __forceinline__ RowRange(int matrix_rows, int block, int tiles_per_block)
        : first_tile(block * tiles_per_block), first_row(first_tile * kTileRows) {
        rows = min(tiles_per_block * kTileRows, matrix_rows - first_row);
        tiles = (rows + kTileRows - 1) >> 4;
    }
};

// Instructions come from L2 as a kernel first meets them, and each such miss queues behind the megabytes of weights
// that have been asked for. So a block may have a scout: a last warp that runs ahead through the product and the
// epilogue, only to bring their code to the cache. It waits for nothing, computes on whatever shared memory holds, and
// stores nothing. The one exception is in up_few_tokens.cu.
__device__ __forceinline__ bool is_scout(const GemvLayout& block) { return uniform(warp()) == block.warps; }

// Of all warps but the scout, which must not call it.
__device__ __forceinline__ void block_barrier(const GemvLayout& block) {
    asm volatile("bar.sync 0, %0;" ::"r"(block.working_threads()) : "memory");
}

// A warp's matrix, and its number among the warps of that matrix. The scout has those of the first warp.
struct WarpRole {
    bool scouts;
    int warp, matrix_index, number;

    __device__ __forceinline__ explicit WarpRole(const GemvLayout& block)
        : scouts(is_scout(block)),
          warp(scouts ? 0 : uniform(cuda::warp())),
          matrix_index(warp * block.warps_inverse >> 16),
          number(warp - matrix_index * block.warps_per_matrix) {}
};

// The barrier after which the sums may be read. The memory is idle from here until the next kernel's first load, so the
// block first asks for its share of that kernel's weights.
__device__ __forceinline__ void finish_products(const GemvLayout& block, const WarpRole& role,
                                                const Upcoming& upcoming) {
    const int first = blockIdx.x * upcoming.share, bytes = min(upcoming.share, upcoming.bytes - first);
    if (role.warp == block.warps - 1 && bytes > 0) prefetch_range(upcoming.first + first, bytes);
    commit_copies();
    await_copies<0>();
    block_barrier(block);
}

}  // namespace kerf::cuda
