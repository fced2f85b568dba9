// What the f16 and int8 GEMMs share: a block's way through its tiles, and the way of its sums to the epilogue.
#pragma once

#include "ggml/cuda/gemm/packed_output.cuh"
#include "ggml/cuda/gemm/pipeline.cuh"

namespace kerf::cuda {

// A warp's accumulators, as mma leaves them: [row tile][eight tokens].
template <int Tokens>
using Sums = float[2][Tokens / 8][4];

// Scales a warp's sums, and passes them to the epilogue or, if `partial` is not negative, to the split-K reduction.
// They go through shared memory, a few tokens at a time, so that each lane gets neighbouring rows.
template <int Tokens>
__device__ __forceinline__ void write_sums(const GemmArgs& args, const WarpTile& tile, const Sums<Tokens>& sums,
                                           int partial) {
    constexpr int kAtOnce = Tokens < kResultTokens ? Tokens : kResultTokens;
    if (tile.idle) return;
    float* const buffer = shared_at<float>(args.block.stages_at) + warp() * kAtOnce * kResultStride;
    const int own_row = lane() % 4 * 4, own_token = lane() / 8 + lane() / 4 % 2 * 4;  // no two lanes share a bank
    const Quads factors = Quads::load(warp_terms().factors + own_row);
    const Epilogue epilogue(args, tile, Quads::load(warp_terms().biases + own_row));
#pragma unroll 1
    for (int first = 0; first < tile.tokens; first += kAtOnce) {
        __syncwarp();
#pragma unroll
        for (int n = 0; n < Tokens / 8; ++n) {
            if (n * 8 / kAtOnce * kAtOnce != first) continue;
#pragma unroll
            for (int i = 0; i < 8; ++i)
                buffer[(n * 8 % kAtOnce + lane() % 4 * 2 + i % 2) * kResultStride + i / 2 * 8 + lane() / 4] =
                    sums[i / 4][n][i % 4];
        }
        __syncwarp();
        Quads results[kAtOnce / 8];
#pragma unroll
        for (int n = 0; n < kAtOnce / 8; ++n) {
            const int token = 8 * n + own_token;
            const float scale = tile_tokens().scales[first + token];
            results[n] = Quads::load(buffer + token * kResultStride + own_row);
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                float& value = results[n].values[i / 4][i % 4];
                value = value * factors.values[i / 4][i % 4] * scale;
            }
        }
        if (partial < 0) {
            epilogue.write(results, first + own_token);
            continue;
        }
#pragma unroll
        for (int i = 0; i < kAtOnce / 4; ++i)
            if (const int token = first + i / 2 * 8 + own_token; token < tile.tokens)
                *reinterpret_cast<float4*>(partial_sums(args, partial, warp()) + token * kWarpRows + i % 2 * kTileRows +
                                           own_row) = results[i / 2].quad(i % 2);
    }
}

// The same for GemmArgs::packs.
template <int Tokens>
__device__ __forceinline__ void pack_sums(const WarpTile& tile, const Sums<Tokens>& sums) {
    const PackedOutput output(tile.out, tile.rows, tile.row_tiles[0] * kTileRows, tile.first_token, tile.live_tokens(),
                              [](int row) {
                                  return float2{warp_terms().factors[row], warp_terms().biases[row]};
                              });
#pragma unroll
    for (int n = 0; n < Tokens / 8; ++n) {
        if (n % 2 == 0 && 8 * n >= tile.live_tokens()) break;
        output.write(8 * n, sums[0][n], sums[1][n], tile_tokens().scales);
    }
}

// The whole of a kernel, but for multiply(tile, first K-tile, end, sums).
template <int Tokens, class Multiply>
__device__ __forceinline__ void run_gemm_block(const GemmArgs& args, Multiply multiply) {
    const GemmGrid& grid = args.grid;
    const int split_block = static_cast<int>(blockIdx.x) - grid.whole_tiles;
    int tile_index = blockIdx.x, unit = 0, units_left = grid.units;
    if (split_block >= 0) {
        const int first = grid.first_unit(split_block);
        tile_index = grid.whole_tiles + first / grid.units;
        unit = first % grid.units;
        units_left = grid.first_unit(split_block + 1) - first;
    }
#pragma unroll 1
    for (; units_left > 0; ++tile_index, unit = 0) {
        const int units = min(units_left, grid.units - unit);
        units_left -= units;
        const WarpTile tile(args, tile_index, uniform(warp()));
        if (tile.tokens == 0) return leave_idle();
        fetch_terms(args, tile);
        Sums<Tokens> sums = {};
        multiply(tile, 2 * unit, min(2 * (unit + units), uniform(tile.matrices[0]->k_tiles)), sums);
        // Any sooner, a small kernel that follows would crowd onto the few multiprocessors that have room.
        if (units_left == 0) release_next_kernel();
        if (args.packs) return pack_sums<Tokens>(tile, sums);
        __syncthreads();
        write_sums<Tokens>(args, tile, sums,
                           units == grid.units ? -1 : grid.partial_of(split_block, tile_index - grid.whole_tiles));
        if (units_left > 0) __syncthreads();
    }
}

template <auto Kernel>
void launch_grid(const Stream& stream, const GemmArgs& args) {
    launch<Kernel>(stream, args.grid.whole_tiles + args.grid.split_blocks, 32 * args.block.warps,
                   args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
