// What the two attention kernels share: finding, reading and writing cache entries, and preparing a head.
#pragma once

#include <cuda_fp8.h>

#include "ggml/cuda/primitives.cuh"

namespace kerf::cuda {

constexpr float kLog2E = 1.4426950408889634F;
constexpr float kNoScore = -1e30F;  // finite, so that a row which has seen nothing yet gives no NaN

// One KV head of one sequence. An entry is one token's key and value; a page's entries are consecutive.
struct HeadCache {
    const CacheView& view;
    const int* pages;
    int slot, head;

    __device__ __forceinline__ int64_t entry(int position) const {
        const int index = position / kPageTokens;
        const int64_t page =
            view.ring_pages ? (view.one_slot ? 0 : slot) * view.ring_pages + index % view.ring_pages : pages[index];
        return (page * view.kv_heads + head) * kPageTokens + position % kPageTokens;
    }
};

// Eight elements of a key or value, as stored. Loading and converting are apart, so that many loads can be in flight.
template <int Dim, bool Fp8>
struct CachePiece {
    std::conditional_t<Fp8, uint2, uint4> bits{};
    uint16_t scale = 0;

    __device__ __forceinline__ void load(const CacheView& cache, bool value, int64_t entry, int element) {
        const uint8_t* address = (value ? cache.values : cache.keys) + (entry * Dim + element) * (Fp8 ? 1 : 2);
        bits = __ldcg(reinterpret_cast<const decltype(bits)*>(address));
        if (Fp8) scale = __ldcg(cache.scales + 2 * entry + value);
    }

    __device__ __forceinline__ uint4 halves() const {
        if constexpr (Fp8) {
            const auto pair = [&](uint32_t word, int first) {
                return mul2(e4m3_pair(word, first, first + 1), both_halves(scale));
            };
            return {pair(bits.x, 0), pair(bits.x, 2), pair(bits.y, 0), pair(bits.y, 2)};
        } else {
            return bits;
        }
    }
};

// One head held by a warp: element lane + 32j in values[j], and zeros past the head's end.
template <int Dim>
struct WarpHead {
    static constexpr int kCount = Dim / 32;
    float values[kCount];

    __device__ __forceinline__ WarpHead(const float* x, int dim, const NormView& norm, const RotaryView& rotary,
                                        int position) {
        float partners[kCount], gains[kCount], frequencies[kCount], squares = 0;
#pragma unroll
        for (int j = 0; j < kCount; ++j) {
            const int i = threadIdx.x % 32 + 32 * j, partner = rope_partner(rotary, i);
            values[j] = i < dim ? __ldcg(x + i) : 0;
            gains[j] = i < dim && norm.gain ? norm.gain[i] : 1;
            partners[j] = partner != i ? __ldcg(x + partner) * (norm.gain ? norm.gain[partner] : 1) : 0;
            frequencies[j] = rope_frequency(rotary, i);
        }
#pragma unroll
        for (int j = 0; j < kCount; ++j) squares += values[j] * values[j];
        const float scale = norm.gain ? rsqrtf(warp_sum(squares) / dim + norm.eps) : 1;
#pragma unroll
        for (int j = 0; j < kCount; ++j)
            values[j] = scale * rotate(rotary, threadIdx.x % 32 + 32 * j, frequencies[j], position,
                                       values[j] * gains[j], partners[j]);
    }

    __device__ __forceinline__ void store_f16(void* to) const {
#pragma unroll
        for (int j = 0; j < kCount; ++j)
            static_cast<__half*>(to)[threadIdx.x % 32 + 32 * j] = __float2half_rn(values[j]);
    }

    // In E4M3 each key and value has its own scale, so nothing clips and no calibration is needed.
    __device__ __forceinline__ void store(const CacheView& cache, bool value, int64_t entry) const {
        uint8_t* base = value ? cache.values : cache.keys;
        if (!cache.scales) return store_f16(base + entry * Dim * 2);
        float largest = 0, invalid = 0;
#pragma unroll
        for (int j = 0; j < kCount; ++j) largest = fmaxf(largest, fabsf(values[j])), invalid += values[j] * 0;
        // Codes are read as their value / 256, so the largest is 1.75. A NaN travels in the scale.
        const __half scale = __float2half_ru(warp_max(largest) / 1.75F + warp_sum(invalid));
        const float to_code = __half2float(scale) > 0 ? 256 / __half2float(scale) : 0;
#pragma unroll
        for (int j = 0; j < kCount; ++j)
            base[entry * Dim + threadIdx.x % 32 + 32 * j] =
                __nv_cvt_float_to_fp8(values[j] * to_code, __NV_SATFINITE, __NV_E4M3);
        if (threadIdx.x % 32 == 0) cache.scales[2 * entry + value] = __half_as_ushort(scale);
    }
};

// One warp prepares one head of a new token. The heads are numbered: queries, keys, values. A query goes to `query`, in
// f16.
template <int Dim>
__device__ __forceinline__ void prepare_head(const AttentionArgs& args, int token, int head, void* query) {
    const TokenInfo info = args.tokens[token];
    const int kv_heads = args.cache.kv_heads;
    const bool is_query = head < args.heads, is_value = head >= args.heads + kv_heads;
    if (!is_query) head -= args.heads + (is_value ? kv_heads : 0);
    const float* x = (is_query   ? args.q
                      : is_value ? args.v
                                 : args.k) +
                     (static_cast<int64_t>(token) * (is_query ? args.heads : kv_heads) + head) * args.head_dim;
    const WarpHead<Dim> prepared(x, args.head_dim,
                                 is_query   ? args.q_norm
                                 : is_value ? NormView{}
                                            : args.k_norm,
                                 is_value ? RotaryView{} : args.rotary, info.position);
    if (is_query) return prepared.store_f16(query);
    prepared.store(args.cache, is_value,
                   HeadCache{args.cache, args.pages + info.pages, info.slot, head}.entry(info.position));
}

// Calls use(dim, fp8) with both as compile-time constants.
template <class Use>
void with_cache_type(const CacheView& cache, Use use) {
    const auto with_dim = [&](auto fp8) {
        if (cache.padded_dim == 64) return use(std::integral_constant<int, 64>{}, fp8);
        if (cache.padded_dim == 128) return use(std::integral_constant<int, 128>{}, fp8);
        use(std::integral_constant<int, 256>{}, fp8);
    };
    cache.scales ? with_dim(std::true_type{}) : with_dim(std::false_type{});
}

}  // namespace kerf::cuda
