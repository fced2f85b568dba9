// What the two attention kernels share: finding, reading and writing cache entries, and preparing a head.
#pragma once

#include <cuda_fp8.h>

#include "ggml/cuda/attention/kernels.h"
#include "ggml/cuda/device/primitives.cuh"

namespace kerf::cuda {

constexpr float kLog2E = 1.4426950408889634F;
constexpr float kNoScore = -1e30F;  // finite, so that a row which has seen nothing yet gives no NaN

// One KV head of one sequence. An entry is one token's key and value; a page's entries are consecutive.
struct HeadCache {
    const CacheView& view;
    const int* pages;
    int slot, head;

    __device__ __forceinline__ int page_of(int position) const {
        const int index = position / kPageTokens;
        return view.ring_pages ? slot * view.ring_pages + index % view.ring_pages : pages[index];
    }
    __device__ __forceinline__ int64_t entry(int position, int64_t page) const {
        return (page * view.kv_heads + head) * kPageTokens + position % kPageTokens;
    }
    __device__ __forceinline__ int64_t entry(int position) const { return entry(position, page_of(position)); }
};

// That of the step's token number `token`, in PrefillArgs::fresh.
__device__ __forceinline__ int64_t fresh_entry(const CacheView& fresh, int head, int token) {
    return (int64_t{token / kPageTokens} * fresh.kv_heads + head) * kPageTokens + token % kPageTokens;
}

// Eight elements of a key or value, as stored. Loading and converting are apart, so that many loads can be in flight.
template <int Dim, bool Fp8>
struct CachePiece {
    std::conditional_t<Fp8, uint2, uint4> bits{};
    uint16_t scale = 0;

    __device__ __forceinline__ void load(const CacheView& cache, bool value, int64_t entry, int element) {
        const uint8_t* address =
            (value ? cache.values : cache.keys) + entry * Dim * (Fp8 ? 1 : 2) + element * (Fp8 ? 1 : 2);
        if constexpr (Fp8) {
            bits = __ldcg(reinterpret_cast<const uint2*>(address));
            scale = __ldcg(cache.scales + 2 * entry + value);
        } else {
            bits = load_once(reinterpret_cast<const uint4*>(address));
        }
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

// The same eight elements of four keys' values, transposed for an mma whose rows are elements.
struct TransposedValues {
    uint4 by_key[4];

    // Of elements 2i and 2i + 1. `near` weighs the first two keys, and `far` the others.
    __device__ __forceinline__ void add_to(float (&sums)[4], int i, Half2 near, Half2 far) const {
        const auto of = [&](int key) { return (&by_key[key].x)[i]; };
        mma(sums, permute(of(0), of(1), 0x5410), permute(of(0), of(1), 0x7632), permute(of(2), of(3), 0x5410),
            permute(of(2), of(3), 0x7632), near, far);
    }
};

// What one token's queries and keys are multiplied by, element by element: a norm's gains times the rotation. It needs
// the position alone, so a block fills it before its wait.
template <int Dim>
struct HeadFactors {
    float2 of[2][Dim];  // queries, keys; an element's own factor and its partner's

    __device__ __forceinline__ void fill(const AttentionArgs& args, const TokenInfo& token) {
        for (int i = threadIdx.x; i < Dim; i += blockDim.x) {
            const auto gains = [&](const NormView& norm) {
                return norm.gain && i < args.head_dim ? float2{norm.gain[i], norm.gain[rope_partner(args.rotary, i)]}
                                                      : float2{1, 1};
            };
            const float2 q = gains(args.q_norm), k = gains(args.k_norm), turn = rotation(args.rotary, i, token);
            of[0][i] = {q.x * turn.x, q.y * turn.y};
            of[1][i] = {k.x * turn.x, k.y * turn.y};
        }
        __syncthreads();
    }
};

enum class HeadKind : uint8_t { query, key, value };

// One head of a new token, held by a warp: element lane + 32j in values[j], and zeros past the head's end.
template <int Dim>
struct WarpHead {
    static constexpr int kCount = Dim / 32;
    float values[kCount], partners[kCount];

    // Loading and preparing are apart, so that several heads' loads can be in flight.
    __device__ __forceinline__ void load(const AttentionArgs& args, int64_t token, HeadKind kind, int head) {
        const float* rows = kind == HeadKind::query ? args.q : kind == HeadKind::key ? args.k : args.v;
        const float* x =
            rows + (token * (kind == HeadKind::query ? args.heads : args.cache.kv_heads) + head) * args.head_dim;
#pragma unroll
        for (int j = 0; j < kCount; ++j) {
            const int i = lane() + 32 * j, partner = rope_partner(args.rotary, i);
            values[j] = i < args.head_dim ? __ldcg(x + i) : 0;
            partners[j] = partner != i ? __ldcg(x + partner) : 0;
        }
    }

    __device__ __forceinline__ float inverse_rms(const AttentionArgs& args, float eps) const {
        float squares = 0;
#pragma unroll
        for (const float value : values) squares += value * value;
        return rsqrtf(__fdividef(warp_sum(squares), args.head_dim) + eps);
    }

    // Normalizes and rotates a query or a key; normalizes a value.
    __device__ __forceinline__ void prepare(const AttentionArgs& args, const HeadFactors<Dim>& factors, HeadKind kind) {
        if (kind == HeadKind::value) {
            if (args.value_eps == 0) return;
            const float scale = inverse_rms(args, args.value_eps);
#pragma unroll
            for (float& value : values) value *= scale;
            return;
        }
        const NormView& norm = kind == HeadKind::query ? args.q_norm : args.k_norm;
        const float scale = norm.gain ? inverse_rms(args, norm.eps) : 1;
#pragma unroll
        for (int j = 0; j < kCount; ++j) {
            const float2 factor = factors.of[kind == HeadKind::key][lane() + 32 * j];
            values[j] = scale * (values[j] * factor.x + partners[j] * factor.y);
        }
    }

    __device__ __forceinline__ void store_f16(void* to) const {
#pragma unroll
        for (int j = 0; j < kCount; ++j)
            static_cast<__half*>(to)[threadIdx.x % 32 + 32 * j] = __float2half_rn(values[j]);
    }

    // In E4M3 each key and value has its own scale, so nothing clips and no calibration is needed.
    template <bool Fp8>
    __device__ __forceinline__ void store(const CacheView& cache, bool value, int64_t entry) const {
        uint8_t* base = value ? cache.values : cache.keys;
        if (!Fp8) return store_f16(base + entry * Dim * 2);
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

// Calls use(dim, fp8) with both as compile-time constants.
template <class Use>
void with_cache_type(const CacheView& cache, Use use) {
    const auto with_dim = [&](auto fp8) {
        if (cache.padded_dim == 64) return use(std::integral_constant<int, 64>{}, fp8);
        if (cache.padded_dim == 128) return use(std::integral_constant<int, 128>{}, fp8);
        if (cache.padded_dim == 256) return use(std::integral_constant<int, 256>{}, fp8);
        use(std::integral_constant<int, 512>{}, fp8);
    };
    cache.scales ? with_dim(std::true_type{}) : with_dim(std::false_type{});
}

}  // namespace kerf::cuda
