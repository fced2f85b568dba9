// The kernels on either side of a cuBLAS product: one unpacks the weights to f16, and one is the epilogue.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemm/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256, kTokens = 8;

// A warp per K-tile. Grid: (K-tiles, row tile).
__global__ void __launch_bounds__(kThreads)
    unpack(const __grid_constant__ Matrix matrix, int first_tile, uint16_t* out) {
    begin_kernel();
    const int k_tile = blockIdx.x * kThreads / 32 + warp();
    if (k_tile >= matrix.k_tiles) return;
    Fragment w;
    dequantize(matrix, first_tile + blockIdx.y, k_tile, lane(), w);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
        const int64_t row = blockIdx.y * kTileRows + 8 * r + lane() / 4;
        auto* to = reinterpret_cast<uint4*>(out + row * matrix.cols() + k_tile * kTileCols + lane() % 4 * 16);
        to[0] = {w.pair[r][0], w.pair[r][1], w.pair[r][2], w.pair[r][3]};
        to[1] = {w.pair[r][4], w.pair[r][5], w.pair[r][6], w.pair[r][7]};
    }
}

// A thread takes one row of a few tokens. Grid: (tokens, rows).
__global__ void __launch_bounds__(kThreads) product_epilogue(const __grid_constant__ ProductEpilogue args) {
    begin_kernel();
    const int rows = args.matrices[0].rows, row = blockIdx.y * kThreads + threadIdx.x, first = blockIdx.x * kTokens;
    if (row >= rows) return;
    const auto token_of = [&](int i) { return min(first + i, args.tokens - 1); };
    const auto index_of = [&](int i) { return int64_t{token_of(i)} * rows + row; };
    const auto load = [&](int part, float(&values)[kTokens]) {
        const Matrix& matrix = args.matrices[part];
        const float factor = *matrix.factor(row), bias = matrix.bias ? matrix.bias[row] : 0;
#pragma unroll
        for (int i = 0; i < kTokens; ++i)
            values[i] = args.products[part][index_of(i)] * factor * args.token_scales[token_of(i)] + bias;
    };
    float gates[kTokens], values[kTokens];
    if (args.products[1]) {
        load(0, gates);
        load(1, values);
        apply_any_gating(args.pair, gates, values);
    } else {
        load(0, values);
#pragma unroll
        for (int i = 0; i < kTokens; ++i) values[i] += args.residual ? args.residual[index_of(i)] : 0;
    }
#pragma unroll
    for (int i = 0; i < kTokens; ++i)
        if (first + i < args.tokens) args.products[0][index_of(i)] = values[i];
}

}  // namespace

void launch_unpack(const Stream& stream, const Matrix& matrix, int first_tile, int tiles, uint16_t* out) {
    launch<unpack>(stream, dim3(blocks_for(matrix.k_tiles, kThreads / 32), tiles), kThreads, 0, matrix, first_tile,
                   out);
}

void launch_product_epilogue(const Stream& stream, const ProductEpilogue& args) {
    const dim3 grid(blocks_for(args.tokens, kTokens), blocks_for(args.matrices[0].rows, kThreads));
    launch<product_epilogue>(stream, grid, kThreads, 0, args);
}

}  // namespace kerf::cuda
