// op::Embed.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// A thread dequantizes 16 columns of a token's row, as the lane that holds them in a product would. Grid: (tokens,
// columns).
__global__ void __launch_bounds__(kThreads) embed(const __grid_constant__ Matrix table, int first_token,
                                                  const TokenInfo* tokens, const float* ids, float* out) {
    begin_kernel();
    const int row = (ids ? static_cast<int>(ids[blockIdx.x]) : tokens[blockIdx.x].id) - first_token;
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
            out[static_cast<int64_t>(blockIdx.x) * table.inputs + to] = held ? half_of(pair, i % 2) * factor : 0;
    }
}

}  // namespace

void launch_embed(const Stream& stream, const Matrix& table, int first, const TokenInfo* tokens, const float* ids,
                  int count, float* out) {
    launch<embed>(stream, dim3(count, blocks_for(table.cols(), 16 * kThreads)), kThreads, 0, table, first, tokens, ids,
                  out);
}

}  // namespace kerf::cuda
