// The down projections of a long step, for experts of up to kNarrowCols hidden units, as a tensor split leaves them.
//
// The GEMM would spend half of its time filling and draining its pipeline. Here a block holds a group's tokens in
// shared memory, and a warp all columns of two row tiles in its registers. So warps never wait for each other, and each
// eight tokens' results leave as soon as they are made.
#include "ggml/cuda/gemm/packed_output.cuh"
#include "ggml/cuda/moe/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

constexpr int kKTiles = kNarrowCols / kTileCols, kTokenBytes = NarrowDownsArgs::kTokenBytes;

using Weights = Fragment[2][kKTiles];

// From a row tile in shared memory. K-tiles beyond the matrix repeat another, and meet zeros.
template <class D>
__device__ __forceinline__ void dequantize_tile(const D& dequantizer, const Format& format, const uint8_t* tile,
                                                int k_tiles, Fragment (&w)[kKTiles]) {
#pragma unroll
    for (int first = 0; first < kKTiles; first += D::kPanelKTiles) {
        const uint8_t* const panel =
            tile + kFactorBytes + min(first, k_tiles - 1) / D::kPanelKTiles * format.panel_bytes();
        Affine affine[D::kPanelKTiles] = {};
        D::scales(format, panel, 0, lane(), affine);
#pragma unroll
        for (int k = 0; k < D::kPanelKTiles; ++k) {
            const int within = first + k < k_tiles ? k : 0;
            dequantizer.k_tile(panel + format.header_bytes + within * dequantizer.k_tile_bytes(), lane(), affine[k],
                               w[first + k]);
        }
    }
}

// `x` is the first of eight tokens.
__device__ __forceinline__ void multiply(const Weights& w, const uint8_t* x, float (&sums)[2][4]) {
    const auto* const own = reinterpret_cast<const uint4*>(x + lane() / 4 * kTokenBytes) + lane() % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2 * kKTiles; ++half) {
        const uint4 b = own[half / 2 * 8 + half % 2];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const auto& pair = w[i % 2][half / 2].pair;
            const int p = half % 2 * 4 + i / 2 * 2;
            mma(sums[i % 2], pair[0][p], pair[1][p], pair[0][p + 1], pair[1][p + 1], i / 2 ? b.z : b.x,
                i / 2 ? b.w : b.y);
        }
    }
}

// Grid: (group, range of rows), flattened.
__global__ void __launch_bounds__(32 * NarrowDownsArgs::kResidentWarps, 1)
    narrow_downs(const __grid_constant__ NarrowDownsArgs args) {
    const TokenGroup group =
        __builtin_bit_cast(TokenGroup, __ldcg(reinterpret_cast<const int4*>(args.groups) + blockIdx.x / args.ranges));
    const int tokens = uniform(group.count);
    if (tokens == 0) return leave_idle();
    const Matrix& matrix = args.table[3 * group.expert];
    const Format format = uniform(matrix.format);
    const int warps = blockDim.x / 32, stride = 2 * warps * args.ranges, tiles = uniform(matrix.tile_count());
    const int tile_bytes = uniform(matrix.tile_bytes), k_tiles = uniform(matrix.k_tiles);
    uint8_t* const staged = shared_at<uint8_t>(args.weights_at() + uniform(warp()) * 2 * args.tile_bytes);
    const auto stage_tiles = [&](int first) {
        const uint8_t* const from = matrix.tile(first);
#pragma unroll 2
        for (int at = 16 * lane(), end = min(2, tiles - first) * tile_bytes; at < end; at += 512)
            copy_async(staged + at, from + at);
        commit_copies();
    };
    int tile = 2 * (blockIdx.x % args.ranges * warps + uniform(warp()));
    stage_tiles(tile);

    await_inputs();
    float* const scales = shared_at<float>(0);
    uint8_t* const x = shared_at<uint8_t>(NarrowDownsArgs::kScaleBytes);
    static_assert(2 * kNarrowCols == 32 * 16);
    const bool present = 16 * lane() < args.x.row_bytes();
    for (int token = warp(); token < tokens; token += warps) {
        const uint8_t* const row = args.x.values + int64_t{group.first + token} * args.x.row_bytes();
        copy_async(x + token * kTokenBytes + 16 * lane(), present ? row + 16 * lane() : row, present);
    }
    for (int token = threadIdx.x; token < tokens; token += blockDim.x)
        copy_float_async(scales + token, args.x.scales + group.first + token, true);
    commit_copies();
    await_copies<0>();
    __syncthreads();

    with_dequantizer(format, [&](const auto& dequantizer) KERF_INLINE_LAMBDA {
#pragma unroll 1
        for (; tile < tiles; tile += stride) {
            await_copies<0>();
            __syncwarp();
            const int first_row = tile * kTileRows, second = tile + 1 < tiles ? tile_bytes : 0;
            Weights w;
            dequantize_tile(dequantizer, format, staged, k_tiles, w[0]);
            dequantize_tile(dequantizer, format, staged + second, k_tiles, w[1]);
            const PackedOutput output(args.out, matrix.rows, first_row, group.first, tokens, [&](int row) {
                return float2{load_at<float>(staged + row / kTileRows * second, row % kTileRows),
                              matrix.bias ? matrix.bias[first_row + row] : 0};
            });
            __syncwarp();
            stage_tiles(tile + stride);
            // Tokens past the last read stale bytes, into columns of the product that are never stored.
#pragma unroll 1
            for (int first = 0; first < tokens; first += 8) {
                float sums[2][4] = {};
                multiply(w, x + first * kTokenBytes, sums);
                output.write(first, sums[0], sums[1], scales);
            }
        }
    });
    release_next_kernel();
}

}  // namespace

void launch_narrow_downs(const Stream& stream, const NarrowDownsArgs& args) {
    launch<narrow_downs>(stream, args.group_count * args.ranges, 32 * args.warps, args.shared_bytes(), args);
}

}  // namespace kerf::cuda
