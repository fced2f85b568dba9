// Conversions on either side of a matrix product: activations and weights to f16, and results back.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemm/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// One block per row. The row is evaluated twice, for its range and then for its values; the second time it is in cache.
// A norm's 1 / rms goes into the row's scale.
__global__ void __launch_bounds__(kThreads)
    make_operand(const __grid_constant__ OperandSource source, const Operand out) {
    begin_kernel();
    const Input& input = source.input;
    const Matrix& matrix = source.expert ? source.table[3 * source.expert[blockIdx.x]] : source.matrix;
    const int* order = matrix.order;
    const int cols = matrix.cols(), count = order ? cols : input.width;
    const int64_t first = static_cast<int64_t>(source.source ? source.source[blockIdx.x] : blockIdx.x) * input.width;
    float squares = 0, largest = 0;
    const bool copied = !order && !input.gate && !input.norm.gain && input.width % 4 == 0;
    const auto quad = [&](int col, float(&values)[4]) {
        if (copied) {
            const float4 x = col < count ? *reinterpret_cast<const float4*>(input.x + first + col) : float4{};
            values[0] = x.x, values[1] = x.y, values[2] = x.z, values[3] = x.w;
            largest = fmaxf(fmaxf(largest, fmaxf(fabsf(x.x), fabsf(x.y))), fmaxf(fabsf(x.z), fabsf(x.w)));
            return;
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int from = col + i >= count ? -1 : order ? order[col + i] : col + i;
            values[i] = from < 0 ? 0 : input.x[first + from];
            squares += values[i] * values[i];
            if (from >= 0 && input.norm.gain) values[i] *= input.norm.gain[from];
            if (from >= 0 && input.gate) values[i] = input.gating(input.gate[first + from], values[i]);
            largest = fmaxf(largest, fabsf(values[i]));
        }
    };
    float values[4];
    for (int col = 4 * threadIdx.x; col < count; col += 4 * kThreads) quad(col, values);
    const RangeScale range(across_block(largest, 0.0F, [](float v) { return warp_max(v); }));
    const float norm = input.norm.gain ? rsqrtf(block_sum(squares) / input.width + input.norm.eps) : 1;
    if (threadIdx.x == 0) out.scales[blockIdx.x] = range.down * norm;
    auto* row = reinterpret_cast<uint2*>(out.values + static_cast<int64_t>(blockIdx.x) * out.stride);
    for (int col = 4 * threadIdx.x; col < cols; col += 4 * kThreads) {
        quad(col, values);
        row[col / 4] = {pack2(values[0] * range.up, values[2] * range.up),
                        pack2(values[1] * range.up, values[3] * range.up)};
    }
}

// A warp per K-tile. Grid: (K-tiles, tiles).
__global__ void __launch_bounds__(kThreads)
    unpack(const __grid_constant__ Matrix matrix, int first_tile, uint16_t* out) {
    begin_kernel();
    const int lane = threadIdx.x % 32, k_tile = (blockIdx.x * kThreads + threadIdx.x) / 32;
    if (k_tile >= matrix.k_tiles) return;
    Fragment w;
    dequantize(matrix, first_tile + blockIdx.y, k_tile, lane, w);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
        const int64_t row = blockIdx.y * kTileRows + 8 * r + lane / 4;
        auto* to = reinterpret_cast<uint4*>(out + row * matrix.cols() + k_tile * kTileCols + lane % 4 * 16);
        to[0] = {w.pair[r][0], w.pair[r][1], w.pair[r][2], w.pair[r][3]};
        to[1] = {w.pair[r][4], w.pair[r][5], w.pair[r][6], w.pair[r][7]};
    }
}

constexpr int kFinishTokens = 8;

// Grid: (tokens / 8, rows).
__global__ void __launch_bounds__(kThreads)
    finish_product(const __grid_constant__ Matrix matrix, const float* token_scales, const float* residual, int tokens,
                   float* out) {
    begin_kernel();
    const int row = blockIdx.y * kThreads + threadIdx.x, first = blockIdx.x * kFinishTokens;
    if (row >= matrix.rows) return;
    const float factor = *matrix.factor(row), bias = matrix.bias ? matrix.bias[row] : 0;
    float values[kFinishTokens];
#pragma unroll
    for (int i = 0; i < kFinishTokens; ++i) {
        const int64_t at = static_cast<int64_t>(first + i) * matrix.rows + row;
        if (first + i < tokens)
            values[i] = out[at] * factor * token_scales[first + i] + bias + (residual ? residual[at] : 0);
    }
#pragma unroll
    for (int i = 0; i < kFinishTokens; ++i)
        if (first + i < tokens) out[static_cast<int64_t>(first + i) * matrix.rows + row] = values[i];
}

// A thread decodes 16 columns of a token's row, as the lane that holds them in a product would. Grid: (tokens,
// columns).
__global__ void __launch_bounds__(kThreads)
    embed(const __grid_constant__ Matrix table, int first_token, const TokenInfo* tokens, float* out) {
    begin_kernel();
    const int row = tokens[blockIdx.x].id - first_token;
    const bool held = row >= 0 && row < table.rows;
    const int id = held ? row : 0, first = 16 * (blockIdx.y * kThreads + threadIdx.x);
    if (first >= table.cols()) return;
    Fragment w;
    dequantize(table, id / kTileRows, first / kTileCols, id % 8 * 4 + threadIdx.x % 4, w);
    const float factor = *table.factor(id);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const Half2 pair = id / 8 % 2 ? w.pair[1][i / 2] : w.pair[0][i / 2];
        const int col = first + operand_column(i), to = table.order ? table.order[col] : col;
        if (to >= 0 && to < table.inputs)
            out[static_cast<int64_t>(blockIdx.x) * table.inputs + to] =
                held ? __half2float(__ushort_as_half(pair >> i % 2 * 16)) * factor : 0;
    }
}

}  // namespace

void launch_make_operand(const Stream& stream, const OperandSource& source, int rows, const Operand& out) {
    launch<make_operand>(stream, rows, kThreads, 0, source, out);
}

void launch_unpack(const Stream& stream, const Matrix& matrix, int first_tile, int tiles, uint16_t* out) {
    launch<unpack>(stream, dim3(blocks_for(matrix.k_tiles, kThreads / 32), tiles), kThreads, 0, matrix, first_tile,
                   out);
}

void launch_finish_product(const Stream& stream, const Matrix& matrix, const float* token_scales, const float* residual,
                           int tokens, float* out) {
    const dim3 grid(blocks_for(tokens, kFinishTokens), blocks_for(matrix.rows, kThreads));
    launch<finish_product>(stream, grid, kThreads, 0, matrix, token_scales, residual, tokens, out);
}

void launch_embed(const Stream& stream, const Matrix& table, int first, const TokenInfo* tokens, int count,
                  float* out) {
    launch<embed>(stream, dim3(count, blocks_for(table.cols(), 16 * kThreads)), kThreads, 0, table, first, tokens, out);
}

}  // namespace kerf::cuda
