// Packed weights times f16 activations. Weights are dequantized in registers on their way to the tensor cores, once for
// all of a block's tokens, and are summed in f32.
#include "ggml/cuda/gemm/main_loop.cuh"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

// One K-tile of `Eights` times eight tokens: this lane's 16 columns of every eighth token.
template <int Eights>
struct TokenFragment {
    uint4 halves[Eights][2];

    __device__ __forceinline__ TokenFragment(const uint8_t* first, int token_bytes) {
#pragma unroll
        for (int i = 0; i < 2 * Eights; ++i)
            halves[i % Eights][i / Eights] =
                load_early(reinterpret_cast<const uint4*>(first + i % Eights * 8 * token_bytes) + i / Eights);
    }
};

// Tokens past `tokens` read stale bytes, into columns of the product that are never stored.
template <int Tokens, int TokenBytes>
__device__ __forceinline__ void multiply_k_tile(const Fragment (&w)[2], const uint8_t* x, int tokens,
                                                Sums<Tokens>& sums) {
    x += lane() / 4 * TokenBytes + lane() % 4 * 32;
    TokenFragment<2> next(x, TokenBytes);
#pragma unroll
    for (int n = 0; n < Tokens / 8; n += 2) {
        if (n > 0 && 8 * n >= tokens) break;
        const TokenFragment<2> now = next;
        if (8 * n + 16 < Tokens) next = TokenFragment<2>(x + (8 * n + 16) * TokenBytes, TokenBytes);
        const auto add = [&](int eights) KERF_INLINE_LAMBDA {
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                const int slice = i / 4, eight = i / 2 % 2, p = 2 * slice;  // a slice is 16 of the K-tile's columns
                const auto& pair = w[i % 2].pair;
                const uint4& b = now.halves[eight][slice / 2];
                if (eight < eights)
                    mma(sums[i % 2][n + eight], pair[0][p], pair[1][p], pair[0][p + 1], pair[1][p + 1],
                        slice % 2 ? b.z : b.x, slice % 2 ? b.w : b.y);
            }
        };
        // Where a kernel has the fewest tokens, sixteen more would be too large a jump in time.
        if (Tokens <= 64 && 16 * n == Tokens && 8 * n + 8 >= tokens && n > 0) return add(1);
        add(2);
    }
}

template <int Tokens, class D>
__device__ __forceinline__ void multiply(const GemmArgs& args, const WarpTile& tile, const D& dequantizer,
                                         Format format, int first, int end, Sums<Tokens>& sums) {
    constexpr int kKTiles = stage_k_tiles(Tokens, false, D::kPanelKTiles);
    using Pipeline = GemmPipeline<Tokens, kKTiles, D::kKTileBytes, false, D::kFixedSize>;
    format.panel_k_tiles = D::kPanelKTiles;  // the same values, but as constants
    format.k_tile_bytes = dequantizer.k_tile_bytes();
    Pipeline(args, tile, format, first, end).run([&](const Stage& stage) KERF_INLINE_LAMBDA {
        Affine affine[2 * kKTiles] = {};
        D::template scales<2>(format, stage.headers, stage.k_tile, lane(), affine);
#pragma unroll
        for (int k = 0; k < kKTiles; ++k) {
            Fragment w[2];
#pragma unroll
            for (int i = 0; i < 2; ++i)
                dequantizer.k_tile(stage.weights + (i * kKTiles + k) * dequantizer.k_tile_bytes(), lane(),
                                   affine[i * kKTiles + k], w[i]);
            if (k == 0) stage.await_tokens();
            multiply_k_tile<Tokens, Pipeline::kTokenBytes>(w, stage.tokens + k * 2 * kTileCols, tile.live_tokens(),
                                                           sums);
        }
    });
}

template <int Tokens>
__global__ void __launch_bounds__(32 * most_gemm_warps(Tokens), 1) f16_gemm(const __grid_constant__ GemmArgs args) {
    run_gemm_block<Tokens>(args, [&](const WarpTile& tile, int first, int end, Sums<Tokens>& sums) KERF_INLINE_LAMBDA {
        const Format format = tile.format();
        with_dequantizer(format, [&](const auto& dequantizer) KERF_INLINE_LAMBDA {
            multiply<Tokens>(args, tile, dequantizer, format, first, end, sums);
        });
    });
}

}  // namespace

void launch_f16_gemm(const Stream& stream, const GemmArgs& args) {
    switch (kernel_tokens(args.block.tokens, false)) {
        case 16: return launch_grid<f16_gemm<16>>(stream, args);
        case 32: return launch_grid<f16_gemm<32>>(stream, args);
        case 64: return launch_grid<f16_gemm<64>>(stream, args);
        default: return launch_grid<f16_gemm<128>>(stream, args);
    }
}

}  // namespace kerf::cuda
