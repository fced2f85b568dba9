// Where a block and a warp stand in a matrix-vector kernel.
#pragma once

#include "ggml/cuda/device/primitives.cuh"

namespace kerf::cuda {

// The rows of its matrices that a block takes.
struct Patch {
    int first_tile, tiles, first_row, rows;

    __device__ __forceinline__ Patch(int matrix_rows, int block, int tiles_per_block)
        : first_tile(block * tiles_per_block), first_row(first_tile * kTileRows) {
        rows = min(tiles_per_block * kTileRows, matrix_rows - first_row);
        tiles = (rows + kTileRows - 1) >> 4;
    }

    // The second half may have no rows.
    __device__ __forceinline__ Patch half(bool second) const {
        Patch part(rows, second, (tiles + 1) / 2);
        part.first_tile += first_tile, part.first_row += first_row;
        return part;
    }
};

// A warp's place in its block.
struct Member {
    int warp, job, rank;

    // The shuffle tells the compiler that all lanes agree, which moves the bookkeeping to the uniform registers.
    __device__ __forceinline__ explicit Member(const Teams& block)
        : warp(__shfl_sync(kWholeWarp, cuda::warp(), 0)),
          job(warp * block.team_inverse >> 16),
          rank(warp - job * block.team) {}
};

template <class T>
__device__ __forceinline__ T* shared_at(int offset) {
    extern __shared__ uint4 shared[];
    return reinterpret_cast<T*>(reinterpret_cast<uint8_t*>(shared) + offset);
}

}  // namespace kerf::cuda
