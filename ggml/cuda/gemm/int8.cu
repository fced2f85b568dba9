// Packed weights times 8-bit activations, on the integer tensor cores, which a GeForce card runs at four times the rate
// of f16 with f32 sums.
//
// The weights' codes go in as they are, so only the activations are rounded. Each mma covers one group of 32 columns
// (or 16), and its integer sum is multiplied by the group's two scales. The weights' offsets add a product of their
// own, of one offset by one mean for each group, which is small enough to do in f16.
#include "ggml/cuda/gemm/main_loop.cuh"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {
namespace {

constexpr int kTokenBytes = token_stage_bytes(1, true);

// A kernel always multiplies this many, since each further branch interrupts the overlap of products and scaling.
template <int Tokens>
constexpr int kFewestTokens = Tokens == kMostGemmTokens ? Tokens / 2 : 16;

// One K-tile of one row tile. Each of its halves has `Groups` groups of columns.
template <int Groups, class D>
struct Int8Fragment {
    using Products = int[Groups][4];

    // Converting an integer to a float is slow. An mma that starts from the bits of this constant instead leaves the
    // float kBias + sum * unit, and the multiply-add that applies the weights' scale takes the constant away again.
    static constexpr float kBias = 0x1.8p23F * D::kSignedUnit;
    static constexpr int kBiasBits = __builtin_bit_cast(int, kBias);

    uint32_t codes[4][2];                      // [16 columns][row g, row g + 8]: four neighbouring columns
    float scales[2][Groups][2], biases[2][2];  // [half]...[row g, row g + 8]

    // A lane unpacks the 16 columns that it holds. The mma wants four of every 16 instead, which ldmatrix deals out.
    __device__ __forceinline__ void transpose(const uint32_t (&quads)[8], uint4* buffer) {
        const int g = lane() / 4, t = lane() % 4;
        __syncwarp();
        for (int r = 0; r < 2; ++r)
            buffer[32 * r + 8 * t + (g ^ 2 * t)] = {quads[4 * r], quads[4 * r + 1], quads[4 * r + 2], quads[4 * r + 3]};
        __syncwarp();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int sixteen = 2 * half + lane() / 16;
            const uint4 m =
                load_matrices<false>(buffer + 32 * (lane() / 8 % 2) + 8 * sixteen + (lane() % 8 ^ 2 * sixteen));
            codes[2 * half][0] = m.x;
            codes[2 * half][1] = m.y;
            codes[2 * half + 1][0] = m.z;
            codes[2 * half + 1][1] = m.w;
        }
    }

    // Lane 4g + t has the scales of the unit's t-th 32 columns.
    __device__ __forceinline__ void set_scales(const Affine* own, int k_tile_in_unit) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            for (int group = 0; group < Groups; ++group) {
                const Half2 pair = __shfl_sync(kWholeWarp, own[group].scale, 2 * k_tile_in_unit + half, 4);
                for (int r = 0; r < 2; ++r) scales[half][group][r] = half_of(pair, r);
            }
            for (int r = 0; r < 2; ++r)
                biases[half][r] =
                    -kBias * (Groups == 1 ? scales[half][0][r] : scales[half][0][r] + scales[half][Groups - 1][r]);
        }
    }

    // `x` has the K-tile's columns of eight tokens.
    __device__ __forceinline__ void multiply(int half, const uint4& x, Products& products) const {
        const uint32_t first = half ? x.z : x.x, second = half ? x.w : x.y;
        const auto &low = codes[2 * half], &high = codes[2 * half + 1];
        if constexpr (Groups == 1) {
            mma_int8(products[0], low[0], low[1], high[0], high[1], first, second, kBiasBits);
        } else {
            mma_int8(products[0], low[0], low[1], first, kBiasBits);
            mma_int8(products[1], high[0], high[1], second, kBiasBits);
        }
    }

    // `x_scales` has both halves' scales of tokens 2t and 2t + 1.
    __device__ __forceinline__ void accumulate(int half, const Products& products, const float2 (&x_scales)[2],
                                               float (&sums)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            float product = biases[half][i / 2];
            for (int group = 0; group < Groups; ++group)
                product = fmaf(__int_as_float(products[group][i]), scales[half][group][i / 2], product);
            sums[i] = fmaf(product, half ? x_scales[i % 2].y : x_scales[i % 2].x, sums[i]);
        }
    }
};

// Product p is half p / 2 % 2 of row tile p % 2, for the (p / 4)-th eight tokens. Each is begun while an earlier one is
// scaled, which covers the tensor core's latency, and the tokens are loaded earlier still. Past `tokens` those are
// stale bytes, whose products are dropped.
template <int Tokens, int Groups, class D>
__device__ __forceinline__ void multiply_k_tile(const Int8Fragment<Groups, D> (&w)[2], const uint8_t* x, int tokens,
                                                Sums<Tokens>& sums) {
    constexpr int kEights = Tokens / 8, kProducts = 4 * kEights, kAhead = Groups == 1 ? 3 : 1;
    const uint8_t* codes_at = x + lane() % 8 * kTokenBytes + lane() / 8 * 16;
    const uint8_t* scales_at = x + lane() % 4 * 2 * kTokenBytes + offsetof(Int8KTile, scales);
    uint4 codes[kEights];
    float2 scales[kEights][2];
    typename Int8Fragment<Groups, D>::Products products[kProducts];
#pragma unroll
    for (int scaled = -kAhead - 3; scaled < kProducts; ++scaled) {
        if (scaled % 8 == 0 && 2 * scaled >= kFewestTokens<Tokens> && 2 * scaled >= tokens) break;
        const int begun = scaled + kAhead;
        if (const int n = (begun + 3) / 4; (begun + 3) % 4 == 0 && n < kEights)
            codes[n] = load_matrices<false>(reinterpret_cast<const uint4*>(codes_at + 8 * n * kTokenBytes));
        if (const int n = (scaled + 3) / 4; scaled >= -3 && (scaled + 3) % 4 == 0 && n < kEights)
            for (int i = 0; i < 2; ++i)
                scales[n][i] = load_early(reinterpret_cast<const float2*>(scales_at + (8 * n + i) * kTokenBytes));
        if (begun >= 0 && begun < kProducts) w[begun % 2].multiply(begun / 2 % 2, codes[begun / 4], products[begun]);
        if (scaled >= 0)
            w[scaled % 2].accumulate(scaled / 2 % 2, products[scaled], scales[scaled / 4],
                                     sums[scaled % 2][scaled / 4]);
    }
}

// Of eight groups. Lane 4g + t has the offsets of groups 2t and 2t + 1, as [row tile].
template <int Tokens>
__device__ __forceinline__ void add_offsets(const Half2 (&even)[2], const Half2 (&odd)[2], const uint8_t* x, int tokens,
                                            Sums<Tokens>& sums) {
    Half2 by_row[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) by_row[i / 2][i % 2] = permute(even[i / 2], odd[i / 2], i % 2 ? 0x7632 : 0x5410);
    x += lane() * kTokenBytes + offsetof(Int8KTile, means);
    uint4 means[Tokens / 32];
#pragma unroll
    for (int n = 0; n < Tokens / 32; ++n)
        if (32 * n < kFewestTokens<Tokens> || 32 * n < tokens)
            means[n] = load_matrices<false>(reinterpret_cast<const uint4*>(x + 32 * n * kTokenBytes));
#pragma unroll
    for (int n = 0; n < Tokens / 32; ++n) {
        if (32 * n >= kFewestTokens<Tokens> && 32 * n >= tokens) break;
#pragma unroll
        for (int i = 0; i < 8; ++i)
            mma(sums[i % 2][4 * n + i / 2], by_row[i % 2][0], by_row[i % 2][1], (&means[n].x)[i / 2]);
    }
}

template <int Tokens, int Groups, class D>
__device__ __forceinline__ void multiply(const GemmArgs& args, const WarpTile& tile, const D& dequantizer,
                                         Format format, int first, int end, Sums<Tokens>& sums) {
    using Pipeline = GemmPipeline<Tokens, 1, D::kKTileBytes, true, D::kFixedSize>;
    format.panel_k_tiles = D::kPanelKTiles;  // the same values, but as constants
    format.k_tile_bytes = dequantizer.k_tile_bytes();
    auto* const transposing = shared_at<uint4>(args.block.transposes_at + uniform(warp()) * kWeightTransposeBytes);
    // The scales are decoded once for each unit.
    Affine affine[2 * Groups] = {};  // [row tile][group], of this lane's 32 columns
    // A product of offsets takes eight groups: a unit's groups of 16, or the groups of 32 of an even and an odd unit.
    Half2 even_unit[2] = {};
    int next_k_tile = first;
    constexpr bool kWholeUnits = D::kHasOffset && Groups == 2;  // whose second K-tile adds the offsets
    const int padded_end = kWholeUnits ? end + end % 2 : end;
    Pipeline(args, tile, format, first, padded_end).run([&](const Stage& stage) KERF_INLINE_LAMBDA {
        const int k_tile_in_unit = stage.k_tile % 2;
        if (k_tile_in_unit == 0)
            D::template scales_at<2>(format, stage.headers, stage.k_tile * kTileCols + lane() % 4 * 32, 16, lane(),
                                     affine);
        Int8Fragment<Groups, D> w[2];
        uint32_t quads[2][8];
        for (int i = 0; i < 2; ++i)
            dequantizer.signed_codes(stage.weights + i * dequantizer.k_tile_bytes(), lane(), quads[i]);
        for (int i = 0; i < 2; ++i) w[i].set_scales(affine + i * Groups, k_tile_in_unit);
        for (int i = 0; i < 2; ++i) w[i].transpose(quads[i], transposing);
        stage.await_tokens();
        multiply_k_tile<Tokens>(w, stage.tokens, tile.live_tokens(), sums);
        const int k_tile = next_k_tile++;
        if (!D::kHasOffset || format.offsets == Offsets::none || k_tile_in_unit != Groups - 1) return;
        if constexpr (D::kHasOffset && Groups == 2) {
            add_offsets<Tokens>({D::signed_offset(affine[0]), D::signed_offset(affine[2])},
                                {D::signed_offset(affine[1]), D::signed_offset(affine[3])}, stage.tokens,
                                tile.live_tokens(), sums);
        } else if constexpr (D::kHasOffset) {
            constexpr Half2 kTwo = both_halves(0x4000);  // a signed offset is for 16 columns
            Half2 offsets[2];
            for (int i = 0; i < 2; ++i) offsets[i] = mul2(D::signed_offset(affine[i]), kTwo);
            const bool is_even = k_tile % 4 == 0, is_last = k_tile + 2 >= end;
            if (is_even) {
                even_unit[0] = offsets[0];
                even_unit[1] = offsets[1];
            }
            if (!is_even || is_last) add_offsets<Tokens>(even_unit, offsets, stage.tokens, tile.live_tokens(), sums);
        }
    });
}

template <int Tokens>
__global__ void __launch_bounds__(32 * most_gemm_warps(Tokens), 1) int8_gemm(const __grid_constant__ GemmArgs args) {
    run_gemm_block<Tokens>(args, [&](const WarpTile& tile, int first, int end, Sums<Tokens>& sums) KERF_INLINE_LAMBDA {
        const Format format = tile.format();
        with_dequantizer(format, [&]<class D>(const D& dequantizer) KERF_INLINE_LAMBDA {
            if constexpr (has_signed_codes(D::kCodes)) {
                constexpr Int8Groups kGroups = int8_groups(D::kCodes);
                if constexpr (kGroups.of_32)
                    if (!kGroups.of_16 || format.group_shift >= 5)
                        return multiply<Tokens, 1>(args, tile, dequantizer, format, first, end, sums);
                if constexpr (kGroups.of_16) multiply<Tokens, 2>(args, tile, dequantizer, format, first, end, sums);
            } else {
                __builtin_unreachable();
            }
        });
    });
}

}  // namespace

void launch_int8_gemm(const Stream& stream, const GemmArgs& args) {
    if (kernel_tokens(args.block.tokens, true) == 64) return launch_grid<int8_gemm<64>>(stream, args);
    launch_grid<int8_gemm<128>>(stream, args);
}

}  // namespace kerf::cuda
