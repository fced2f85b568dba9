// Packed weights times 8-bit activations, on the integer tensor cores, which a GeForce card runs at four times the rate
// of f16 with f32 sums.
//
// The weights' codes go in as they are, so only the activations are rounded. Each mma covers one group of 32 columns
// (or 16), and its integer sum is multiplied by the group's two scales. The weights' offsets add a product of their
// own, of one offset by one mean for every 16 columns, which is small enough to do in f16.
#include "ggml/cuda/gemm/main_loop.cuh"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

using Pipeline = GemmPipeline<2, Dequantizer<Codes::int8>::kKTileBytes, true, false>;
constexpr int kTokenBytes = Pipeline::kTokenBytes;

// Converting an integer to a float is slow. An mma that starts from these bits instead leaves the float 1.5 * 2^23 +
// sum, and the multiply-add that applies the weights' scale takes the constant away again, exactly.
constexpr int kFloatBits = 0x4b400000;
constexpr float kFloatBias = 0x1.8p23F;

// One K-tile of one row tile, in `Groups` groups of columns.
template <int Groups>
struct Int8Fragment {
    uint32_t codes[4][2];  // [16 columns][row g, row g + 8]: four neighbouring columns
    float scales[Groups][2], biases[Groups][2];

    // A lane unpacks the 16 columns that it holds. The mma wants four of every 16 instead, which ldmatrix deals out.
    template <class D>
    __device__ __forceinline__ void load(const D& dequantizer, const uint8_t* packed, const Affine* affine,
                                         uint4* transposing) {
        uint32_t quads[8];
        dequantizer.signed_codes(packed, lane(), quads);
        const int g = lane() / 4, t = lane() % 4;
        __syncwarp();
        for (int r = 0; r < 2; ++r)
            transposing[32 * r + 8 * t + (g ^ 2 * t)] = {quads[4 * r], quads[4 * r + 1], quads[4 * r + 2],
                                                         quads[4 * r + 3]};
        __syncwarp();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int sixteen = 2 * half + lane() / 16;
            const uint4 m =
                load_matrices<false>(transposing + 32 * (lane() / 8 % 2) + 8 * sixteen + (lane() % 8 ^ 2 * sixteen));
            codes[2 * half][0] = m.x, codes[2 * half][1] = m.y;
            codes[2 * half + 1][0] = m.z, codes[2 * half + 1][1] = m.w;
        }
#pragma unroll
        for (int i = 0; i < 2 * Groups; ++i) {
            const float scale = half_of(affine[i / 2].scale, i % 2);
            scales[i / 2][i % 2] = scale * D::kSignedUnit;
            biases[i / 2][i % 2] = scale * (-kFloatBias * D::kSignedUnit);
        }
    }

    // `x` has the K-tile's columns of eight tokens, and `x_scales` [token 2t, 2t + 1] their two scales.
    __device__ __forceinline__ void multiply(const uint4& x, const float2 (&x_scales)[2], float (&sums)[4]) const {
        const uint32_t columns[4] = {x.x, x.y, x.z, x.w};
#pragma unroll
        for (int group = 0; group < Groups; ++group) {
            int biased[4];
            if constexpr (Groups == 2) {
                const auto &low = codes[2 * group], &high = codes[2 * group + 1];
                mma_int8(biased, low[0], low[1], high[0], high[1], columns[2 * group], columns[2 * group + 1],
                         kFloatBits);
            } else {
                mma_int8(biased, codes[group][0], codes[group][1], columns[group], kFloatBits);
            }
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float product = fmaf(__int_as_float(biased[i]), scales[group][i / 2], biases[group][i / 2]);
                sums[i] = fmaf(product, group < Groups / 2 ? x_scales[i % 2].x : x_scales[i % 2].y, sums[i]);
            }
        }
    }
};

// Calls use(n) for each eight of the tokens, rounded up to 16. With all of them there is no branch, so that the
// compiler can overlap one product with the scaling of the last.
template <int Tokens, class Use>
__device__ __forceinline__ void for_each_eight(int tokens, Use use) {
    if (tokens > Tokens - 16) {
#pragma unroll
        for (int n = 0; n < Tokens / 8; ++n) use(n);
        return;
    }
#pragma unroll
    for (int n = 0; n < Tokens / 8 - 2; n += 2) {
        if (n > 0 && 8 * n >= tokens) break;
        use(n);
        use(n + 1);
    }
}

template <int Tokens, int Groups>
__device__ __forceinline__ void multiply_stage(const GemmArgs& args, const Format& format, const Stage& stage,
                                               int tokens, Sums<Tokens>& sums) {
    auto* const transposing = shared_at<uint4>(args.block.transposes_at + uniform(warp()) * kWeightTransposeBytes);
    const bool has_offsets = format.offsets != Offsets::none;
    Half2 offsets[4] = {};  // [row tile][K-tile], of this lane's 16 columns
#pragma unroll 1
    for (int k = 0; k < 2; ++k) {
        Int8Fragment<Groups> w[2];
        with_dequantizer(format, [&]<class D>(const D& dequantizer) KERF_INLINE_LAMBDA {
            if constexpr (has_signed_codes(D::kCodes)) {
                Affine affine[2 * Groups] = {};
                D::template scales_at<2>(format, stage.headers, (stage.k_tile + k) * kTileCols, kTileCols / Groups,
                                         lane(), affine);
#pragma unroll
                for (int i = 0; i < 2; ++i)
                    w[i].load(dequantizer, stage.weights + (2 * i + k) * dequantizer.k_tile_bytes(),
                              affine + i * Groups, transposing);
                if (has_offsets && k == 1)
                    D::template signed_offsets<2>(format, stage.headers, stage.k_tile, lane(), offsets);
            } else {
                __builtin_unreachable();
            }
        });
        const uint8_t* codes = stage.tokens + lane() % 8 * kTokenBytes + k * kTileCols + lane() / 8 * 16;
        const uint8_t* scales = stage.tokens + lane() % 4 * 2 * kTokenBytes + offsetof(Int8Unit, scales) + k * 8;
        for_each_eight<Tokens>(tokens, [&](int n) KERF_INLINE_LAMBDA {
            const uint4 x = load_matrices<false>(reinterpret_cast<const uint4*>(codes + 8 * n * kTokenBytes));
            const float2 x_scales[2] = {load_at<float2>(scales + 8 * n * kTokenBytes, 0),
                                        load_at<float2>(scales + (8 * n + 1) * kTokenBytes, 0)};
            w[0].multiply(x, x_scales, sums[0][n]);
            w[1].multiply(x, x_scales, sums[1][n]);
        });
    }
    if (!has_offsets) return;
    Half2 by_row[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i)
        by_row[i / 2][i % 2] = permute(offsets[i / 2 * 2], offsets[i / 2 * 2 + 1], i % 2 ? 0x7632 : 0x5410);
    const uint8_t* means = stage.tokens + lane() / 4 * kTokenBytes + offsetof(Int8Unit, means);
    for_each_eight<Tokens>(tokens, [&](int n) KERF_INLINE_LAMBDA {
        const Half2 own = load_at<Half2>(means + 8 * n * kTokenBytes, lane() % 4);
        mma(sums[0][n], by_row[0][0], by_row[0][1], own);
        mma(sums[1][n], by_row[1][0], by_row[1][1], own);
    });
}

template <int Tokens>
__global__ void __launch_bounds__(32 * most_gemm_warps(Tokens, true), 1)
    int8_gemm(const __grid_constant__ GemmArgs args) {
    run_gemm_block<Tokens>(args, [&](const WarpTile& tile, int first, int end, Sums<Tokens>& sums) KERF_INLINE_LAMBDA {
        const Format format = tile.format();
        Pipeline(args, tile, format, first, end).run([&](const Stage& stage) KERF_INLINE_LAMBDA {
            if (format.group_shift >= 5) return multiply_stage<Tokens, 2>(args, format, stage, tile.tokens, sums);
            multiply_stage<Tokens, 4>(args, format, stage, tile.tokens, sums);
        });
    });
}

}  // namespace

void launch_int8_gemm(const Stream& stream, const GemmArgs& args) {
    with_kernel_tokens(args.block, [&](auto tokens) {
        constexpr int kTokens = tokens() < 32 ? 32 : tokens();  // blocks of 16 tokens stay in f16
        launch<int8_gemm<kTokens>>(stream, args.grid.whole_tiles + args.grid.split_blocks, 32 * args.block.warps,
                                   args.block.shared_bytes, args);
    });
}

}  // namespace kerf::cuda
