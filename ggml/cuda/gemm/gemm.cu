// Packed weights times many tokens, decoded in registers on their way to the tensor cores. It serves experts, and dense
// layers where cuBLAS is missing or the tokens are too few to repay unpacking.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemm/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

constexpr int kTokenBytes = 2 * kTileCols + 16;  // the padding puts neighbouring tokens in different banks
constexpr int kTokenTiles = kGemmTokens / 8;

__device__ void await_stage(int stages) {
    static_assert(kGemmMaxStages == 4);
    if (stages == 2) await_copies<0>();
    if (stages == 3) await_copies<1>();
    if (stages == 4) await_copies<2>();
}

// A warp's two tiles on their way to shared memory, a step at a time, each step with its panel's header.
class TileLoader {
public:
    __device__ __forceinline__ TileLoader(const uint8_t* first, const uint8_t* second)
        : panel_(first + 16 * lane()), to_second_(second - first) {}

    __device__ __forceinline__ void load_next(const Format& format, uint8_t* to, int tile_stage_bytes) {
        const auto copy = [&](uint8_t* own, const uint8_t* from, int bytes) {
#pragma unroll 1
            for (int left = bytes - 16 * lane(); left > 0; left -= 512, own += 512, from += 512) {
                copy_async(own, from);
                copy_async(own + tile_stage_bytes, from + to_second_);
            }
        };
        to += 16 * lane();
        copy(to, panel_, format.header_bytes);
        copy(to + format.header_bytes, panel_ + format.header_bytes + skipped_, format.k_tile_bytes);
        skipped_ += format.k_tile_bytes;
        if (skipped_ == format.panel_k_tiles * format.k_tile_bytes)
            panel_ += format.header_bytes + skipped_, skipped_ = 0;
    }

private:
    const uint8_t* panel_;
    const int64_t to_second_;
    int skipped_ = 0;  // bytes of the panel's codes
};

// A block takes one group of tokens (x) and two tiles for each warp (y), and walks along K a step at a time.
// Groups vary fastest, so that blocks which run together read the same weights.
__global__ void __launch_bounds__(32 * kGemmMaxWarps, 2) gemm(const __grid_constant__ GemmArgs args) {
    extern __shared__ uint4 shared[];
    __shared__ const uint16_t* token_rows[kGemmTokens];
    __shared__ float token_scales[kGemmTokens];
    begin_kernel();
    const int g = lane() / 4, t = lane() % 4, dense_first = blockIdx.x * kGemmTokens;
    const TokenGroup group =
        args.groups ? args.groups[blockIdx.x] : TokenGroup{0, dense_first, min(kGemmTokens, args.tokens - dense_first)};
    if (group.count == 0) return;
    const auto matrix_of = [&](int i) {
        return args.groups ? args.table[3 * group.expert + (args.paired ? i : 0)] : args.matrix;
    };
    const auto tile_of = [&](int i) {
        const int index = blockIdx.y * args.warps + warp();
        return args.paired ? index : 2 * index + i;
    };
    const Matrix matrix = matrix_of(0);
    const Format format = matrix.format;
    const int last_tile = matrix.tile_count() - 1;
    const bool idle = tile_of(0) > last_tile;  // but for loading tokens
    TileLoader tiles(matrix.panel(tile_of(0), 0), matrix_of(1).panel(min(tile_of(1), last_tile), 0));
    for (int i = threadIdx.x; i < group.count; i += blockDim.x) {
        const int64_t row = args.source ? args.source[group.first + i] : group.first + i;
        token_rows[i] = args.x.values + row * args.x.stride, token_scales[i] = args.x.scales[row];
    }
    __syncthreads();

    const auto tokens_at = [&](int stage) { return reinterpret_cast<uint8_t*>(shared) + stage * args.stage_bytes(); };
    const auto weights_at = [&](int stage, int i) {
        return tokens_at(stage) + kGemmTokens * kTokenBytes + (2 * warp() + i) * args.tile_stage_bytes;
    };
    const auto load = [&](int step, int stage) {
        if (step < matrix.k_tiles) {
            uint8_t* const to = tokens_at(stage) + threadIdx.x % 8 * 16;
            const int col = step * kTileCols + threadIdx.x % 8 * 8;
#pragma unroll 1
            for (int i = threadIdx.x / 8; i < group.count; i += blockDim.x / 8)
                copy_async(to + i * kTokenBytes, token_rows[i] + col);
            if (!idle) tiles.load_next(format, weights_at(stage, 0), args.tile_stage_bytes);
        }
        commit_copies();
    };

    float sums[2][kTokenTiles][4] = {};
    for (int step = 0; step + 1 < args.stages; ++step) load(step, step);
    for (int step = 0, stage = 0; step < matrix.k_tiles; ++step, stage = stage + 1 == args.stages ? 0 : stage + 1) {
        await_stage(args.stages);
        __syncthreads();
        load(step + args.stages - 1, (stage ? stage : args.stages) - 1);
        if (idle) continue;
        Fragment w[2];
        with_dequantizer(format.codes, [&](auto dequantizer) {
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                Affine affine[1] = {};
                dequantizer.scales(format, weights_at(stage, i), step & (dequantizer.kPanelKTiles - 1), lane(), affine);
                dequantizer.k_tile(weights_at(stage, i) + format.header_bytes, lane(), affine[0], w[i]);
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

    // This lane has rows g and g + 8 of each tile.
    const auto row_of = [&](int r) { return tile_of(r / 2) * kTileRows + r % 2 * 8 + g; };
    float factors[4], biases[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        const Matrix own = matrix_of(r / 2);
        const int row = min(row_of(r), matrix.rows - 1);
        factors[r] = *own.factor(row);
        biases[r] = own.bias ? own.bias[row] : 0;
    }
#pragma unroll
    for (int column = 0; column < 2 * kTokenTiles; ++column) {
        const int token = column / 2 * 8 + 2 * t + column % 2;
        if (token >= group.count) continue;
        float y[4];
#pragma unroll
        for (int r = 0; r < 4; ++r)
            y[r] = sums[r / 2][column / 2][r % 2 * 2 + column % 2] * factors[r] * token_scales[token] + biases[r];
        if (args.paired) y[0] = args.pair(y[0], y[2]), y[1] = args.pair(y[1], y[3]);
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            const int64_t at = static_cast<int64_t>(group.first + token) * matrix.rows + row_of(r);
            if (row_of(r) < matrix.rows && !(args.paired && r >= 2))
                args.out[at] = y[r] + (args.residual ? args.residual[at] : 0);
        }
    }
}

}  // namespace

void launch_gemm(const Stream& stream, const GemmArgs& args, int group_count) {
    const dim3 grid(group_count, args.row_blocks());
    launch<gemm>(stream, grid, 32 * args.warps, args.stages * args.stage_bytes(), args);
}

}  // namespace kerf::cuda
