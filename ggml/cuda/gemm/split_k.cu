// The second half of a split-K product: adds each tile's partial sums in the order of K, and applies the epilogue.
#include "ggml/cuda/gemm/output_tile.cuh"

namespace kerf::cuda {
namespace {

constexpr int kWarps = 4;

// A warp takes eight tokens of one warp of the GEMM. Grid: (tokens, the GEMM's warp, split tile).
__global__ void __launch_bounds__(32 * kWarps) reduce_split_k(const __grid_constant__ GemmArgs args) {
    release_next_kernel();
    const GemmGrid& grid = args.grid;
    const int split_tile = blockIdx.z, token = (blockIdx.x * kWarps + warp()) * 8 + lane() / 4,
              own_row = lane() % 4 * 4;
    const int first = grid.block_of(split_tile * grid.units), last = grid.block_of((split_tile + 1) * grid.units - 1);
    const WarpTile tile(args, grid.whole_tiles + split_tile, blockIdx.y);
    Quads biases;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const float* bias = tile.matrices[i / 4]->bias;
        const int row = tile.row_tiles[i / 4] * kTileRows + own_row + i % 4;
        biases.values[i / 4][i % 4] = bias && row < tile.rows ? bias[row] : 0;
    }
    const int first_partial = grid.partial_of(first, split_tile);  // each later block begins in this tile
    await_inputs();
    if (first == last || token >= tile.tokens || tile.idle) return;

    constexpr int kAtOnce = 4;
    Quads results[1] = {};
#pragma unroll 1
    for (int block = first; block <= last; block += kAtOnce) {
        Quads parts[kAtOnce];
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) {
            const float* sums = partial_sums(args, block + j == first ? first_partial : 2 * (block + j), blockIdx.y);
            parts[j] = block + j <= last ? Quads::load(sums + token * kWarpRows + own_row) : Quads{};
        }
#pragma unroll
        for (int i = 0; i < 8 * kAtOnce; ++i)
            results[0].values[i / 4 % 2][i % 4] += parts[i / 8].values[i / 4 % 2][i % 4];
    }
    Epilogue(args, tile, biases).write(results, token);
}

}  // namespace

void launch_split_k_reduction(const Stream& stream, const GemmArgs& args) {
    const int eights = args.block.tokens / 8;
    const dim3 grid(blocks_for(eights, kWarps), args.block.warps, args.grid.tiles - args.grid.whole_tiles);
    launch<reduce_split_k>(stream, grid, 32 * min(eights, kWarps), 0, args);
}

}  // namespace kerf::cuda
