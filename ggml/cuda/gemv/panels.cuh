// Two ways for a warp to multiply a panel of weights by the prepared input, both in shared memory.
//
// `add` adds the panel to `sums`. `settle` leaves those as an mma would: lane 4g + t has row g for tokens 2t and 2t +
// 1, and then row g + 8. A row tile's last panel may be short: the inputs of its missing K-tiles are zeros, and stale
// codes are finite.
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemv/kernels.h"
#include "ggml/cuda/weights/dequantize.h"

namespace kerf::cuda {

// By the whole block, before its pipelines start. PanelPipeline::await_tables and a barrier complete the copy.
__device__ __forceinline__ void fetch_tables(const GemvLayout& block) {
    if (block.tables.end == 0 || block.table_copies > 1) return;
#pragma unroll 1
    for (int at = block.tables.begin + 16 * threadIdx.x; at < block.tables.end; at += 16 * blockDim.x)
        copy_async(shared_at<uint8_t>(block.grids_at + at), block.grids + at);
    commit_copies();
}

// The same for a copy in each bank. It waits for its loads, so it comes after the pipelines have started. A thread
// spreads two words, and neighbouring lanes begin at different banks.
__device__ __forceinline__ void spread_tables(const GemvLayout& block) {
    if (block.table_copies == 1) return;
#pragma unroll 1
    for (int at = block.tables.begin + 8 * threadIdx.x; at < block.tables.end; at += 8 * blockDim.x) {
        const uint2 words = *reinterpret_cast<const uint2*>(block.grids + at);
        uint4* const copies = shared_at<uint4>(block.grids_at + 32 * at);
#pragma unroll 2
        for (int i = lane(); i < lane() + 8; ++i) {
            copies[i % 8] = {words.x, words.x, words.x, words.x};
            copies[8 + i % 8] = {words.y, words.y, words.y, words.y};
        }
    }
}

// This lane's copy of the tables, as GridDequantizer takes it.
struct SharedWords {
    uint32_t address, stride;

    // The shuffle keeps the compiler from adding the address's terms again for each word.
    __device__ __forceinline__ SharedWords from(int word) const { return {per_lane(address + word * stride), stride}; }
    __device__ __forceinline__ uint32_t operator[](int word) const {
        return *static_cast<const uint32_t*>(__cvta_shared_to_generic(address + word * stride));
    }
};

__device__ __forceinline__ SharedWords shared_tables(const GemvLayout& block) {
    return {.address = shared_address(shared_at<uint8_t>(0)) + block.grids_at + 4 * (lane() & (block.table_copies - 1)),
            .stride = 4U * block.table_copies};
}

// Calls use(a K-tile's number, its weights).
template <class D, class Use>
__device__ __forceinline__ void for_each_k_tile(const D& dequantizer, const Format& format, const uint8_t* panel,
                                                Use use) {
    Affine affine[D::kPanelKTiles] = {};
    D::scales(format, panel, 0, lane(), affine);
#pragma unroll
    for (int k_tile = 0; k_tile < D::kPanelKTiles; ++k_tile) {
        Fragment w;
        dequantizer.k_tile(panel + format.header_bytes + k_tile * dequantizer.k_tile_bytes(), lane(), affine[k_tile],
                           w);
        use(k_tile, w);
    }
}

// Two chains of products, so that one multiplies while the other waits.
struct Chains {
    float low[4] = {}, high[4] = {};

    __device__ __forceinline__ void add(const Fragment& w, const uint4* x) {
        const uint4 a = x[0], b = x[1];
        mma(low, w.pair[0][0], w.pair[1][0], w.pair[0][1], w.pair[1][1], a.x, a.y);
        mma(high, w.pair[0][2], w.pair[1][2], w.pair[0][3], w.pair[1][3], a.z, a.w);
        mma(low, w.pair[0][4], w.pair[1][4], w.pair[0][5], w.pair[1][5], b.x, b.y);
        mma(high, w.pair[0][6], w.pair[1][6], w.pair[0][7], w.pair[1][7], b.z, b.w);
    }

    // The lane's inputs of one K-tile follow those of the one before by `stride`.
    template <class D>
    __device__ __forceinline__ void add_panel(const D& dequantizer, const Format& format, const uint8_t* panel,
                                              const uint4* x, int stride) {
        for_each_k_tile(dequantizer, format, panel,
                        [&](int k_tile, const Fragment& w) KERF_INLINE_LAMBDA { add(w, x + stride * k_tile); });
    }
};

// Weights are decoded in full, and a product's eight columns are tokens. Those beyond the last repeat it. Each of the
// `Eights` of tokens has four of the sums.
template <class D, int Eights = 1>
struct ByTokens {
    D dequantizer;
    const Segment* segments;
    int tokens;

    __device__ __forceinline__ void add(const Format& format, const uint8_t* panel, unsigned index,
                                        float (&sums)[4 * Eights]) const {
        const unsigned first_k_tile = index * D::kPanelKTiles;
        const Segment* own = segments + first_k_tile / kSegmentKTiles * tokens;
        const int t = lane() % 4;
        const uint4* x[Eights];
        float scales[Eights][2];
#pragma unroll
        for (int eight = 0; eight < Eights; ++eight) {
            const auto of = [&](int column) -> const Segment& {
                return own[eight + 1 < Eights ? 8 * eight + column : min(8 * eight + column, tokens - 1)];
            };
            x[eight] = of(lane() / 4).values + first_k_tile % kSegmentKTiles * 8 + 2 * t;
            scales[eight][0] = of(2 * t).scale;
            scales[eight][1] = of(2 * t + 1).scale;
        }
        Chains chains[Eights];
        for_each_k_tile(dequantizer, format, panel, [&](int k_tile, const Fragment& w) KERF_INLINE_LAMBDA {
#pragma unroll
            for (int eight = 0; eight < Eights; ++eight) chains[eight].add(w, x[eight] + 8 * k_tile);
        });
#pragma unroll
        for (int i = 0; i < 4 * Eights; ++i)
            sums[i] += (chains[i / 4].low[i % 4] + chains[i / 4].high[i % 4]) * scales[i / 4][i % 2];
    }

    __device__ __forceinline__ void settle(float (&/*sums*/)[4]) const {}
};

// For one token, in half the instructions. The product's eight columns are the panel's eight groups of 32: each holds
// its group's inputs where a K-tile has that group, and zeros in the K-tile's other half. Every K-tile is multiplied by
// all eight, and only the two columns that belong to it are kept. So the tensor cores take bare codes, and scales apply
// to eight sums a row instead of 256 weights.
template <class D>
struct ByGroups {
    static_assert(D::kPanelKTiles == kSegmentKTiles);
    static constexpr int kGroupShift = 5;

    D dequantizer;
    const Segment* segments;
    const uint4* zeros;  // 32 bytes of them

    __device__ __forceinline__ void add(const Format& format, const uint8_t* panel, unsigned index,
                                        float (&sums)[4]) const {
        const Segment& segment = segments[index];
        const int g = lane() / 4, t = lane() % 4;
        Affine affine[2] = {};
        D::scales_at(format, panel, 2 * t << kGroupShift, 1 << kGroupShift, lane(), affine);
        const float2 totals = reinterpret_cast<const float2*>(segment.totals)[t];
        const float scale = segment.scale;
        const uint4* x = t / 2 == g % 2 ? segment.values + g / 2 * 8 + 2 * t : zeros;
        uint4 a = x[0], b = x[1];
        if constexpr (D::kExcess != 1) {
            static_assert(D::kExcess == 16);
            for (Half2* pair : {&a.z, &a.w, &b.z, &b.w}) *pair = mul2(*pair, both_halves(0x2c00));
        }
        float own[4];
#pragma unroll
        for (int k_tile = 0; k_tile < D::kPanelKTiles; ++k_tile) {
            Fragment w;
            dequantizer.codes_only(panel + format.header_bytes + k_tile * dequantizer.k_tile_bytes(), lane(), w);
            float c[4] = {};
            mma(c, w.pair[0][0], w.pair[1][0], w.pair[0][1], w.pair[1][1], a.x, a.y);
            mma(c, w.pair[0][2], w.pair[1][2], w.pair[0][3], w.pair[1][3], a.z, a.w);
            mma(c, w.pair[0][4], w.pair[1][4], w.pair[0][5], w.pair[1][5], b.x, b.y);
            mma(c, w.pair[0][6], w.pair[1][6], w.pair[0][7], w.pair[1][7], b.z, b.w);
#pragma unroll
            for (int i = 0; i < 4; ++i) own[i] = k_tile == 0 || k_tile == t ? c[i] : own[i];
        }
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            float sum = 0;
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                sum += half_of(affine[i].scale, r) * own[2 * r + i];
                if (D::kHasOffset) sum += half_of(affine[i].offset, r) * (i ? totals.y : totals.x);
            }
            sums[2 * r] += sum * scale;
        }
    }

    __device__ __forceinline__ void settle(float (&sums)[4]) const {
        sums[0] = warp_sum<4>(sums[0]);
        sums[2] = warp_sum<4>(sums[2]);
    }
};

}  // namespace kerf::cuda
