// The second half of a split-K product: adds each tile's partial sums in the order of K, and applies the epilogue.
#include "ggml/cuda/gemm/output_tile.cuh"

namespace kerf::cuda {
namespace {

constexpr int kWarps = 4, kAtOnce = 8;

// Eight tokens of one warp of the GEMM go to `sharers` warps, which take turns at its partial sums.
// Grid: (tokens, the GEMM's warp, split tile).
template <int AtOnce>
__global__ void KERF_LATENCY_BOUND(32 * kWarps) reduce_split_k(const __grid_constant__ GemmArgs args, int sharers) {
    __shared__ Quads by_thread[32 * kWarps];
    release_next_kernel();
    const GemmGrid& grid = args.grid;
    const int split_tile = blockIdx.z, turn = warp() % sharers, own_row = lane() % 4 * 4;
    const int token = (blockIdx.x * kWarps + warp()) / sharers * 8 + lane() / 4;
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
    const bool real = token < tile.tokens && !tile.idle;
    await_inputs();
    if (first == last) return;

    Quads results[1] = {};
    const auto add = [&](int half, const float4& quad) {
        float(&sums)[4] = results[0].values[half];
        sums[0] += quad.x;
        sums[1] += quad.y;
        sums[2] += quad.z;
        sums[3] += quad.w;
    };
#pragma unroll 1
    for (int block = first + turn * AtOnce; block <= last; block += sharers * AtOnce) {
        float4 parts[2 * AtOnce];
#pragma unroll
        for (int i = 0; i < 2 * AtOnce; ++i) {
            const int own = block + i / 2;
            const float* sums = partial_sums(args, own == first ? first_partial : 2 * own, blockIdx.y);
            parts[i] = load_quad_if(real && own <= last, sums + token * kWarpRows + i % 2 * kTileRows + own_row);
        }
#pragma unroll
        for (int i = 0; i < 2 * AtOnce; ++i) add(i % 2, parts[i]);
    }
    if (sharers > 1) {
        by_thread[threadIdx.x] = results[0];
        __syncthreads();
        if (turn > 0) return;
#pragma unroll 1
        for (int i = 1; i < sharers; ++i)
            for (int half = 0; half < 2; ++half) add(half, by_thread[threadIdx.x + 32 * i].quad(half));
    }
    if (real) Epilogue(args, tile, biases).write(results, token);
}

}  // namespace

void launch_split_k_reduction(const Stream& stream, const GemmArgs& args) {
    const int split_tiles = args.grid.output_tiles - args.grid.whole_tiles,
              splits = blocks_for(args.grid.split_blocks, split_tiles);
    const int sharers = splits <= kAtOnce       ? 1
                        : splits <= 2 * kAtOnce ? 2
                                                : kWarps,
              warps = args.block.tokens / 8 * sharers;
    const dim3 grid(blocks_for(warps, kWarps), args.block.warps, split_tiles);
    const int threads = 32 * min(warps, kWarps);
    // A kernel that starts early goes to the emptiest multiprocessors. The memory that a block asks for, and never
    // uses, keeps a small grid from crowding onto the few that the GEMM left idle.
    constexpr int kFewBlocks = 512, kSpreadingBytes = 24 << 10;
    const int bytes = stream.overlap && grid.x * grid.y * grid.z <= kFewBlocks ? kSpreadingBytes : 0;
    splits < 4 ? launch<reduce_split_k<4>>(stream, grid, threads, bytes, args, sharers)
               : launch<reduce_split_k<kAtOnce>>(stream, grid, threads, bytes, args, sharers);
}

}  // namespace kerf::cuda
