// Routers for a few tokens. They have so few rows that only latency counts, so every weight waits in a register, and
// little more than one load and one sum follow the wait.
#include <algorithm>

#include "ggml/cuda/device/eight.cuh"
#include "ggml/cuda/gemv/panels.cuh"
#include "ggml/cuda/moe/kernels.h"

namespace kerf::cuda {
namespace {

constexpr int kMostTokensByRows = 4, kTileWarps = 32;

// Sixteen values from `first` on; `otherwise` past the row's end, and for a null row.
__device__ __forceinline__ void load_sixteen(const float* row, int first, int width, float otherwise,
                                             float (&out)[16]) {
#pragma unroll
    for (int i = 0; i < 16; i += 4) {
        const float4 quad = row && first + i < width ? *reinterpret_cast<const float4*>(row + first + i)
                                                     : float4{otherwise, otherwise, otherwise, otherwise};
        out[i] = quad.x;
        out[i + 1] = quad.y;
        out[i + 2] = quad.z;
        out[i + 3] = quad.w;
    }
}

__device__ __forceinline__ float inverse_rms(const Input& input, float squares) {
    return input.norm.gain ? rsqrtf(__fdividef(squares, input.width) + input.norm.eps) : 1;
}

// A block takes rows g and g + 8 of a tile, and a thread 16 columns of them. Grid: (pair of rows, `Tokens` tokens).
template <int Tokens>
__global__ void __launch_bounds__(kMostRouterCols / 16, 3 - Tokens)
    route_by_rows(const __grid_constant__ FewTokensRouterArgs args, int tokens) {
    __shared__ float4 by_warp[Tokens][kMostRouterCols / 16 / 32];
    release_next_kernel();
    const bool second = blockIdx.x >= args.first_blocks;
    const Matrix& matrix = args.matrices[second];
    const Input& input = args.input;
    const int pair = blockIdx.x - (second ? args.first_blocks : 0), tile = pair / 8, g = pair % 8;
    const int first_col = 16 * threadIdx.x, row = min(tile * kTileRows + g + 8 * (threadIdx.x % 2), matrix.rows - 1);
    const float factor = *matrix.factor(row), bias = matrix.bias ? matrix.bias[row] : 0;
    float gains[16], weights[2][16], x[Tokens][16];
    const int first_token = blockIdx.y * Tokens;
    const auto load_inputs = [&] {
#pragma unroll
        for (int t = 0; t < Tokens; ++t)
            load_sixteen(input.x + min(first_token + t, tokens - 1) * input.width, first_col, input.width, 0, x[t]);
    };
    if (!kMayStartEarly) load_inputs();
    load_sixteen(input.norm.gain, first_col, input.width, 1, gains);
    Fragment w;
    dequantize(matrix, tile, min(first_col / kTileCols, matrix.k_tiles - 1), 4 * g + threadIdx.x % 4, w);
#pragma unroll
    for (int i = 0; i < 32; ++i) {
        const int col = operand_column(i % 16);
        weights[i / 16][col] = half_of(w.pair[i / 16][i % 16 / 2], i % 2) * gains[col];
    }
    await_inputs();

    if (kMayStartEarly) load_inputs();
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
        float upper = 0, lower = 0, squares = 0;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            upper += weights[0][i] * x[t][i];
            lower += weights[1][i] * x[t][i];
            squares += x[t][i] * x[t][i];
        }
        const float4 sums = {warp_sum(upper), warp_sum(lower), warp_sum(squares)};
        if (lane() == 0) by_warp[t][warp()] = sums;
    }
    __syncthreads();
    const int t = threadIdx.x / 2, is_lower = threadIdx.x % 2;
    if (t >= min(Tokens, tokens - first_token) || row != tile * kTileRows + g + 8 * is_lower) return;
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < kMostRouterCols / 16 / 32; ++i)
        if (32 * i < blockDim.x) {
            sum += is_lower ? by_warp[t][i].y : by_warp[t][i].x;
            squares += by_warp[t][i].z;
        }
    args.out[second][(first_token + t) * matrix.rows + row] = sum * factor * inverse_rms(input, squares) + bias;
}

// That kernel reads a token once for each pair of rows, and this one once for each tile. A block takes a tile and eight
// tokens, and its warps take turns at the K-tiles. Grid: (tile, tokens).
__global__ void KERF_LATENCY_BOUND(32 * kTileWarps)
    route_by_tiles(const __grid_constant__ FewTokensRouterArgs args, int tokens) {
    constexpr int kSquares = kTileRows;  // where a token's sum of squares follows those of the rows
    __shared__ float by_warp[kTileWarps][kGemvTokens][kTileRows + 4];
    release_next_kernel();
    const bool second = blockIdx.x >= args.first_blocks;
    const Matrix& matrix = args.matrices[second];
    const Input& input = args.input;
    const int tile = blockIdx.x - (second ? args.first_blocks : 0), first_token = blockIdx.y * kGemvTokens;
    const int g = lane() / 4, t = lane() % 4, warps = blockDim.x / 32;
    const int own_token = threadIdx.x / kTileRows, own_row = tile * kTileRows + threadIdx.x % kTileRows;
    const bool writes = own_token < min(kGemvTokens, tokens - first_token) && own_row < matrix.rows;
    const float factor = load_if(writes, matrix.factor(own_row)),
                bias = load_if(writes && matrix.bias, matrix.bias + own_row);
    if (kMayStartEarly && warp() == 0 && matrix.k_tiles > warps) prefetch_range(matrix.tile(tile), matrix.tile_bytes);

    float sums[4] = {}, squares = 0;
#pragma unroll 1
    for (int k_tile = warp(); k_tile < matrix.k_tiles; k_tile += warps) {
        const int first_col = k_tile * kTileCols + 16 * t;
        Fragment w;
        dequantize(matrix, tile, k_tile, lane(), w);
        float gains[16];
        Eight x[2];
        auto& values = reinterpret_cast<float(&)[16]>(x);
        load_sixteen(input.norm.gain, first_col, input.width, 1, gains);
        await_inputs();
        load_sixteen(input.x + min(first_token + g, tokens - 1) * input.width, first_col, input.width, 0, values);
#pragma unroll
        for (int i = 0; i < 16; ++i) squares += values[i] * values[i], values[i] *= gains[i];
        const RangeScale range(warp_max<4>(fmaxf(x[0].largest(), x[1].largest())));
        // What the rounding to f16 leaves is multiplied too, so that a near tie falls as it does in f32.
        Chains chains;
#pragma unroll
        for (int summand = 0; summand < 2; ++summand) {
            const uint4 halves[2] = {x[0].to_f16(range.up), x[1].to_f16(range.up)};
            chains.add(w, halves);
#pragma unroll
            for (int i = 0; i < 16; ++i)
                values[operand_column(i)] -= half_of((&halves[i / 8].x)[i % 8 / 2], i % 2) * range.down;
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
            sums[i] += (chains.low[i] + chains.high[i]) * __shfl_sync(kWholeWarp, range.down, 4 * (2 * t + i % 2));
    }
    await_inputs();
    squares = warp_sum<4>(squares);
#pragma unroll
    for (int i = 0; i < 4; ++i) by_warp[warp()][2 * t + i % 2][g + i / 2 * 8] = sums[i];
    if (t == 0) by_warp[warp()][g][kSquares] = squares;
    __syncthreads();
    if (!writes) return;
    float sum = squares = 0;
#pragma unroll 8
    for (int i = 0; i < warps; ++i) {
        sum += by_warp[i][own_token][threadIdx.x % kTileRows];
        squares += by_warp[i][own_token][kSquares];
    }
    args.out[second][(first_token + own_token) * matrix.rows + own_row] =
        sum * factor * inverse_rms(input, squares) + bias;
}

int row_pairs(const Matrix& matrix) { return matrix.rows / kTileRows * 8 + min(matrix.rows % kTileRows, 8); }

}  // namespace

void launch_few_tokens_router(const Stream& stream, FewTokensRouterArgs args, int tokens) {
    const auto& [first, second] = args.matrices;
    if (tokens <= kMostTokensByRows) {
        args.first_blocks = row_pairs(first);
        const int pairs = args.first_blocks + row_pairs(second), threads = 32 * blocks_for(args.input.width, 16 * 32);
        // All blocks should find room beside the product before them.
        if (tokens == 1 || pairs * tokens <= 2 * stream.multiprocessors)
            return launch<route_by_rows<1>>(stream, dim3(pairs, tokens), threads, 0, args, tokens);
        return launch<route_by_rows<2>>(stream, dim3(pairs, blocks_for(tokens, 2)), threads, 0, args, tokens);
    }
    args.first_blocks = first.tile_count();
    const dim3 grid(args.first_blocks + second.tile_count(), blocks_for(tokens, kGemvTokens));
    launch<route_by_tiles>(stream, grid, 32 * std::clamp(first.k_tiles, kGemvTokens * kTileRows / 32, kTileWarps), 0,
                           args, tokens);
}

}  // namespace kerf::cuda
