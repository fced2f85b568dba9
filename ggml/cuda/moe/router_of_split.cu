// The router of a tensor split. Every rank routes for itself, and all must choose the same experts. The other products
// sum in an order that suits the card, and tensor cores round differently from one generation to the next. This one
// uses only IEEE operations, in an order that the matrix alone decides.
#include <algorithm>

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/moe/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

constexpr int kWarps = 32, kTokens = 8;
constexpr int kSquares = kTileRows;  // where the input's sum of squares follows those of the rows

// A warp takes every 32nd K-tile of a tile. Grid: (tokens / 8, tile, part).
__global__ void __launch_bounds__(32 * kWarps) router(const __grid_constant__ SplitRouterArgs args) {
    __shared__ float sums[kWarps][kTokens][kTileRows + 1];
    release_next_kernel();
    const Input& input = args.input;
    const Matrix& matrix = args.parts[blockIdx.z].matrix;
    const int tile = blockIdx.y, first_token = blockIdx.x * kTokens, tokens = min(kTokens, args.tokens - first_token);
    if (tile >= matrix.tile_count()) return await_inputs();
    for (int token = 0; token < tokens && lane() <= kSquares; ++token) sums[warp()][token][lane()] = 0;
    __syncwarp();
    prefetch_floats(matrix.bias, matrix.rows);
    prefetch(matrix.tile(tile));

    for (int k_tile = warp(); k_tile < matrix.k_tiles; k_tile += kWarps) {
        Fragment w;
        dequantize(matrix, tile, k_tile, lane(), w);
        // A lane loads two of the K-tile's inputs, in operand order.
        int from[2];
        float gain[2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int col = k_tile * kTileCols + operand_column(2 * lane() + half);
            from[half] = matrix.order ? matrix.order[col] : col < input.width ? col : -1;
            gain[half] = from[half] >= 0 && input.norm.gain ? input.norm.gain[from[half]] : 1;
        }
        await_inputs();
#pragma unroll 1
        for (int token = 0; token < tokens; ++token) {
            const float* row = input.x + int64_t{first_token + token} * input.width;
            const float x[2] = {from[0] < 0 ? 0 : __ldcg(row + from[0]), from[1] < 0 ? 0 : __ldcg(row + from[1])};
            const float gained[2] = {__fmul_rn(x[0], gain[0]), __fmul_rn(x[1], gain[1])};
            const float squares = warp_sum(__fmaf_rn(x[0], x[0], __fmul_rn(x[1], x[1])));
            float upper = 0, lower = 0;
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                const float value = __shfl_sync(kWholeWarp, gained[i % 2], lane() % 4 * 8 + i / 2);
                upper = __fmaf_rn(half_of(w.pair[0][i / 2], i % 2), value, upper);
                lower = __fmaf_rn(half_of(w.pair[1][i / 2], i % 2), value, lower);
            }
            upper = warp_sum<4>(upper);
            lower = warp_sum<4>(lower);
            float* own = sums[warp()][token];
            if (lane() % 4 == 0) {
                own[lane() / 4] += upper;
                own[8 + lane() / 4] += lower;
            }
            if (lane() == 0) own[kSquares] += squares;
        }
    }
    await_inputs();
    __syncthreads();

    const int token = threadIdx.x / kTileRows, local = threadIdx.x % kTileRows, row = tile * kTileRows + local;
    if (token >= tokens || row >= matrix.rows) return;
    const float factor = *matrix.factor(row), bias = matrix.bias ? matrix.bias[row] : 0;
    float sum = 0, squares = 0;
    for (const auto& of_warp : sums) sum += of_warp[token][local], squares += of_warp[token][kSquares];
    const float norm = input.norm.gain ? __frsqrt_rn(__fdiv_rn(squares, input.width) + input.norm.eps) : 1;
    args.parts[blockIdx.z].out[int64_t{first_token + token} * matrix.rows + row] =
        __fmaf_rn(__fmul_rn(sum, factor), norm, bias);
}

}  // namespace

void launch_split_router(const Stream& stream, const SplitRouterArgs& args) {
    int tiles = 0;
    for (int part = 0; part < args.part_count; ++part) tiles = std::max(tiles, args.parts[part].matrix.tile_count());
    launch<router>(stream, dim3(blocks_for(args.tokens, kTokens), tiles, args.part_count), 32 * kWarps, 0, args);
}

}  // namespace kerf::cuda
