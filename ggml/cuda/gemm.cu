// Packed weights times many tokens, decoded in registers on their way to the tensor cores. It serves experts, and dense
// layers where cuBLAS is missing or the tokens are too few to repay unpacking.
#include "ggml/cuda/decode.h"
#include "ggml/cuda/primitives.cuh"

namespace kerf::cuda {
namespace {

constexpr int kTokenBytes = 2 * kStepCols + 16;  // the padding puts neighbouring tokens in different banks
constexpr int kTokenTiles = kGemmTokens / 8;

__device__ void await_stage(int stages) {
    static_assert(kGemmMaxStages == 4);
    if (stages == 2) await_copies<0>();
    if (stages == 3) await_copies<1>();
    if (stages == 4) await_copies<2>();
}

// A block takes one group of tokens (x) and two tiles for each warp (y), and walks along K a step at a time.
// Groups vary fastest, so that blocks which run together read the same weights.
__global__ void __launch_bounds__(32 * kGemmMaxWarps, 2) gemm(const __grid_constant__ GemmArgs args) {
    extern __shared__ uint4 shared[];
    __shared__ int source_row[kGemmTokens];
    begin_kernel();
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, g = lane / 4, t = lane % 4;
    const int dense_first = blockIdx.x * kGemmTokens;
    const TokenGroup group =
        args.groups ? args.groups[blockIdx.x] : TokenGroup{0, dense_first, min(kGemmTokens, args.tokens - dense_first)};
    if (group.count == 0) return;
    const Matrix matrix = args.groups ? args.table[3 * group.expert] : args.matrix;
    const Format format = matrix.format;
    const int panel_shift = __ffs(format.panel_steps) - 1;
    const int first_tile = 2 * (blockIdx.y * args.warps + warp), last_tile = matrix.tile_count() - 1;
    const bool idle = first_tile > last_tile;  // but for loading tokens
    for (int i = threadIdx.x; i < group.count; i += blockDim.x)
        source_row[i] = args.source ? args.source[group.first + i] : group.first + i;
    __syncthreads();

    const auto tokens_at = [&](int stage) { return reinterpret_cast<uint8_t*>(shared) + stage * args.stage_bytes(); };
    const auto weights_at = [&](int stage, int i) {
        return tokens_at(stage) + kGemmTokens * kTokenBytes + (2 * warp + i) * args.tile_stage_bytes;
    };
    const auto load = [&](int step, int stage) {
        if (step < matrix.steps) {
            for (int i = threadIdx.x; i < 8 * group.count; i += blockDim.x)
                copy_async(tokens_at(stage) + i / 8 * kTokenBytes + i % 8 * 16,
                           args.x.values + static_cast<int64_t>(source_row[i / 8]) * args.x.stride + step * kStepCols +
                               i % 8 * 8);
            const int skipped = (step & (format.panel_steps - 1)) * format.step_bytes;
#pragma unroll
            for (int i = 0; i < 2 && !idle; ++i) {
                const uint8_t* panel = matrix.panel(min(first_tile + i, last_tile), step >> panel_shift);
#pragma unroll 1
                for (int at = 16 * lane; at < format.header_bytes + format.step_bytes; at += 512)
                    copy_async(weights_at(stage, i) + at, panel + at + (at < format.header_bytes ? 0 : skipped));
            }
        }
        commit_copies();
    };

    float sums[2][kTokenTiles][4] = {};
    for (int step = 0; step + 1 < args.stages; ++step) load(step, step);
    for (int step = 0, stage = 0; step < matrix.steps; ++step, stage = stage + 1 == args.stages ? 0 : stage + 1) {
        await_stage(args.stages);
        __syncthreads();
        load(step + args.stages - 1, (stage ? stage : args.stages) - 1);
        if (idle) continue;
        Fragment w[2];
        with_decoder(format.codes, [&](auto decoder) {
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                Affine affine[1] = {};
                decoder.scales(format, weights_at(stage, i), step & (decoder.kPanelSteps - 1), lane, affine);
                decoder.step(weights_at(stage, i) + format.header_bytes, lane, affine[0], w[i]);
            }
        });
        // Tokens past the group's end read stale bytes, into columns of the product that are never stored.
        const auto* x = reinterpret_cast<const uint4*>(tokens_at(stage) + g * kTokenBytes + 32 * t);
#pragma unroll
        for (int n = 0; n < kTokenTiles; ++n) {
            if (n % 2 == 0 && 8 * n >= group.count) break;
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const uint4 b = x[n * 8 * kTokenBytes / 16 + half];
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const auto& pair = w[j % 2].pair;
                    const int p = 4 * half + j / 2 * 2;
                    mma(sums[j % 2][n], pair[0][p], pair[1][p], pair[0][p + 1], pair[1][p + 1], j / 2 ? b.z : b.x,
                        j / 2 ? b.w : b.y);
                }
            }
        }
    }

    float factors[4], biases[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        const int row = min(first_tile * kTileRows + 8 * r + g, matrix.rows - 1);
        factors[r] = *matrix.factor(row);
        biases[r] = matrix.bias ? matrix.bias[row] : 0;
    }
#pragma unroll
    for (int column = 0; column < 2 * kTokenTiles; ++column) {
        const int token = column / 2 * 8 + 2 * t + column % 2;
        if (token >= group.count) continue;
        const float scale = args.x.scales[source_row[token]];
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            const int row = first_tile * kTileRows + 8 * r + g;
            if (row >= matrix.rows) continue;
            const int64_t at = static_cast<int64_t>(group.first + token) * matrix.rows + row;
            args.out[at] = sums[r / 2][column / 2][r % 2 * 2 + column % 2] * factors[r] * scale + biases[r] +
                           (args.residual ? args.residual[at] : 0);
        }
    }
}

}  // namespace

void launch_gemm(const Stream& stream, const GemmArgs& args, int group_count) {
    const dim3 grid(group_count, blocks_for(args.matrix.tile_count(), 2 * args.warps));
    launch<gemm>(stream, grid, 32 * args.warps, args.stages * args.stage_bytes(), args);
}

}  // namespace kerf::cuda
