// Attention over some of a head's keys, and the merging of such partial results.
#pragma once

#include "ggml/cuda/attention/kv_cache.cuh"

namespace kerf::cuda {

// A softmax-weighted sum that is not yet divided. Scores are in base 2.
template <int Dim>
struct alignas(16) Partial {
    float sum[Dim];
    float largest, total;
};
static_assert(sizeof(Partial<64>) == sizeof(float) * partial_floats(64));

// Four elements of the merge of several partials.
struct Merged {
    float4 sum = {};
    float largest = kNoScore, total = 0;

    // `largest` already is that of all the partials.
    __device__ __forceinline__ void add_smaller(float4 other, float other_largest, float other_total) {
        const float weight = exp2f(other_largest - largest);
        sum = {sum.x + other.x * weight, sum.y + other.y * weight, sum.z + other.z * weight, sum.w + other.w * weight};
        total += other_total * weight;
    }

    __device__ __forceinline__ void raise_to(float new_largest) {
        const Merged before = *this;
        *this = {.largest = new_largest};
        add_smaller(before.sum, before.largest, before.total);
    }

    // The sink joins here, once, however many splits there were.
    __device__ __forceinline__ void finish(const AttentionArgs& args, int64_t token, int head, int element,
                                           float sink) {
        if (args.sinks) total += exp2f(sink * kLog2E - largest);
        const float values[4] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (element + i < args.head_dim)
                args.out[(token * args.heads + head) * args.head_dim + element + i] = __fdividef(values[i], total);
    }
};

constexpr int kMergeThreads = 128, kMergeElements = kMergeThreads / 2;

// Waits for the previous kernel, and merges elements of a head's splits, unless a single split has written the result
// itself. blockIdx.x tells which elements. Eight lanes take four, each lane from every eighth split.
template <int Dim>
__device__ __forceinline__ void merge_partials(const AttentionArgs& args, const Partial<Dim>* partials, int splits,
                                               int token, int head) {
    const int element = blockIdx.x * kMergeElements + threadIdx.x / 8 * 4;
    const float sink = args.sinks ? args.sinks[head] : 0;
    await_inputs();
    if (splits <= 1) return;
    float4 sums[kMaxSplits / 8];
    float2 weights[kMaxSplits / 8];
    Merged merged;
#pragma unroll
    for (int i = 0; i < kMaxSplits / 8; ++i) {
        const int split = 8 * i + lane() % 8;
        const Partial<Dim>& partial = partials[split];
        sums[i] = split < splits ? __ldcg(reinterpret_cast<const float4*>(partial.sum + element)) : float4{};
        weights[i] = split < splits ? __ldcg(reinterpret_cast<const float2*>(&partial.largest)) : float2{kNoScore, 0};
    }
#pragma unroll
    for (const float2& weight : weights) merged.largest = fmaxf(merged.largest, weight.x);
    merged.largest = warp_max<8>(merged.largest);
#pragma unroll
    for (int i = 0; i < kMaxSplits / 8; ++i) merged.add_smaller(sums[i], weights[i].x, weights[i].y);
    for (float* part : {&merged.sum.x, &merged.sum.y, &merged.sum.z, &merged.sum.w, &merged.total})
        *part = warp_sum<8>(*part);
    if (lane() % 8 == 0) merged.finish(args, token, head, element, sink);
}

}  // namespace kerf::cuda
