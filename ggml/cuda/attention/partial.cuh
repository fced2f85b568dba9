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

}  // namespace kerf::cuda
