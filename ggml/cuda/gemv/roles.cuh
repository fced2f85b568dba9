// Which rows a block of a GEMV takes, and which matrix each of its warps.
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

// A warp's matrix, and its number among the warps of that matrix.
struct WarpRole {
    int warp, matrix_index, number;

    __device__ __forceinline__ explicit WarpRole(const GemvLayout& block)
        : warp(uniform(cuda::warp())),
          matrix_index(warp * block.warps_inverse >> 16),
          number(warp - matrix_index * block.warps_per_matrix) {}
};

}  // namespace kerf::cuda
