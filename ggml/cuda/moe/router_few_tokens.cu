// A router for a few tokens. It has so few rows that only latency counts, so every weight waits in a register, on as
// many multiprocessors as there are pairs of rows, and little more than one load and one sum follow the wait.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/moe/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

// A block takes rows g and g + 8 of a tile, and a thread 16 columns of them, for `Tokens` tokens.
// Grid: (pair of rows, tokens).
template <int Tokens>
__global__ void __launch_bounds__(kMostRouterCols / 16, Tokens == 1 ? 2 : 1)
    few_tokens_router(const __grid_constant__ FewTokensRouterArgs args, int tokens) {
    __shared__ float4 by_warp[Tokens][kMostRouterCols / 16 / 32];
    release_next_kernel();
    const bool second = blockIdx.x >= args.first_pairs;
    const Matrix& matrix = args.matrices[second];
    const Input& input = args.input;
    const int pair = blockIdx.x - (second ? args.first_pairs : 0), tile = pair / 8, g = pair % 8;
    const int first_col = 16 * threadIdx.x, row = min(tile * kTileRows + g + 8 * (threadIdx.x % 2), matrix.rows - 1);
    const float factor = *matrix.factor(row), bias = matrix.bias ? matrix.bias[row] : 0;
    const auto load = [&](const float* values, float(&out)[16], float otherwise) {
#pragma unroll
        for (int i = 0; i < 16; i += 4) {
            const float4 quad = values && first_col + i < input.width
                                    ? *reinterpret_cast<const float4*>(values + first_col + i)
                                    : float4{otherwise, otherwise, otherwise, otherwise};
            out[i] = quad.x, out[i + 1] = quad.y, out[i + 2] = quad.z, out[i + 3] = quad.w;
        }
    };
    float gains[16], weights[2][16], x[Tokens][16];
    const auto load_inputs = [&] {
#pragma unroll
        for (int i = 0; i < Tokens; ++i)
            load(input.x + min(blockIdx.y * Tokens + i, tokens - 1) * input.width, x[i], 0);
    };
    if (!kMayStartEarly) load_inputs();
    load(input.norm.gain, gains, 1);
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
    for (int token = 0; token < Tokens; ++token) {
        float upper = 0, lower = 0, squares = 0;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const float value = x[token][i];
            upper += weights[0][i] * value, lower += weights[1][i] * value, squares += value * value;
        }
        const float4 sums = {warp_sum(upper), warp_sum(lower), warp_sum(squares)};
        if (lane() == 0) by_warp[token][warp()] = sums;
    }
    __syncthreads();
    const int own = threadIdx.x / 2, token = blockIdx.y * Tokens + own, is_lower = threadIdx.x % 2;
    if (own >= Tokens || token >= tokens || row != tile * kTileRows + g + 8 * is_lower) return;
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < kMostRouterCols / 16 / 32; ++i)
        if (32 * i < blockDim.x) sum += is_lower ? by_warp[own][i].y : by_warp[own][i].x, squares += by_warp[own][i].z;
    const float norm = input.norm.gain ? rsqrtf(__fdividef(squares, input.width) + input.norm.eps) : 1;
    args.out[second][token * matrix.rows + row] = sum * factor * norm + bias;
}

int row_pairs(const Matrix& matrix) { return matrix.rows / kTileRows * 8 + min(matrix.rows % kTileRows, 8); }

}  // namespace

void launch_few_tokens_router(const Stream& stream, FewTokensRouterArgs args, int tokens) {
    args.first_pairs = row_pairs(args.matrices[0]);
    const int pairs = args.first_pairs + row_pairs(args.matrices[1]),
              threads = 32 * blocks_for(args.input.width, 16 * 32);
    if (tokens <= 4) return launch<few_tokens_router<1>>(stream, dim3(pairs, tokens), threads, 0, args, tokens);
    launch<few_tokens_router<4>>(stream, dim3(pairs, blocks_for(tokens, 4)), threads, 0, args, tokens);
}

}  // namespace kerf::cuda
