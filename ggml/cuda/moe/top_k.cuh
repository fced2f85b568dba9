// op::Route for one token. It lies between the router and the experts' first load, so it takes no scan per expert.
#pragma once

#include "ggml/cuda/gemv/roles.cuh"
#include "ggml/cuda/moe/kernels.h"

namespace kerf::cuda {

// Orders like the logit, with NaN on top and both zeros alike; never 0.
__device__ __forceinline__ uint32_t rank_of(float logit) {
    const uint32_t bits = __float_as_uint(logit != logit ? INFINITY : logit + 0.0F);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}
__device__ __forceinline__ float logit_of(uint32_t rank) {
    return __uint_as_float(rank >> 31 ? rank & 0x7fffffff : ~rank);
}

using Entry = uint64_t;  // the rank, then the complement of the id: the larger entry wins

__device__ __forceinline__ Entry entry_of(uint32_t rank, int id) {
    return Entry{rank} << 32 | ~static_cast<uint32_t>(id);
}

// One of the chosen experts, found by a whole block with a thread for each expert. Every warp takes some, and works out
// the places of its best ones until it comes to that place or passes it.
class BlockTopK {
public:
    __device__ __forceinline__ BlockTopK(const RouteArgs& args, const GemvLayout& block)
        : args_(args),
          block_(block),
          each_(quotient(args.experts + block.warps - 1, block.warps)),
          first_(warp() * each_) {}

    // Loading and choosing are apart, so that the load flies meanwhile.
    __device__ __forceinline__ void load() { logit_ = has_expert() ? args_.logits[first_ + lane()] : 0; }

    // `entries` is shared, and has RouteArgs::top_k_bytes().
    __device__ __forceinline__ int expert(int place, Entry* entries) const {
        __shared__ int found;
        uint32_t own = has_expert() ? rank_of(logit_) : 0;
        if (own) entries[first_ + lane()] = entry_of(own, first_ + lane());
        block_barrier(block_);
        while (const uint32_t best = __reduce_max_sync(kWholeWarp, own)) {
            const int holder = __ffs(__ballot_sync(kWholeWarp, own == best)) - 1;
            int better = 0;
#pragma unroll 1
            for (int first = lane(); first < args_.experts; first += 256)
#pragma unroll
                for (int id = first; id < first + 256; id += 32)
                    better += id < args_.experts && entries[id] > entry_of(best, first_ + holder);
            better = __reduce_add_sync(kWholeWarp, better);
            if (better == place && lane() == 0) found = first_ + holder;
            if (better >= place) break;
            if (lane() == holder) own = 0;
        }
        block_barrier(block_);
        return __shfl_sync(kWholeWarp, found, 0);
    }

private:
    __device__ __forceinline__ bool has_expert() const { return lane() < each_ && first_ + lane() < args_.experts; }

    const RouteArgs& args_;
    const GemvLayout& block_;
    const int each_, first_;
    float logit_ = 0;
};

// By a whole warp: writes a token's ids and weights, from its best entries in order.
__device__ __forceinline__ void publish_choices(const RouteArgs& args, int64_t token, const Entry* chosen) {
    const float top = logit_of(chosen[0] >> 32);
    const auto odds = [&](uint32_t rank) { return expf(logit_of(rank) - top); };
    float total = 0;
    if (args.renormalize) {
        for (int place = lane(); place < args.count; place += 32) total += odds(chosen[place] >> 32);
    } else {
        for (int id = lane(); id < args.experts; id += 32)
            total += odds(rank_of(args.logits[token * args.experts + id]));
    }
    total = warp_sum(total);
    for (int place = lane(); place < args.count; place += 32) {
        args.ids[token * args.count + place] = static_cast<float>(static_cast<int>(~chosen[place]));
        args.weights[token * args.count + place] = odds(chosen[place] >> 32) / total;
    }
}

// All of them, by one warp: a cheap bound leaves a few candidates, and each of those counts the ones that beat it.
class WarpTopK {
public:
    // `memory` is shared, and has RouteArgs::top_k_bytes().
    // If given, `meanwhile` is called with the best expert, well before the others are known.
    template <class Meanwhile = std::nullptr_t>
    __device__ __forceinline__ WarpTopK(const RouteArgs& args, int64_t token, void* memory, Meanwhile meanwhile = {})
        : args_(args), token_(token), chosen_(static_cast<Entry*>(memory)) {
        load_ranks(0, first_);
        // The lanes' largest logits are some of the logits, so the k-th largest of them is at most the k-th of all.
        uint32_t own = 0, bound = 0;
        int own_id = 0;
        for_each_rank([&](uint32_t rank, int id) { own_id = rank > own ? id : own_id, own = max(own, rank); });
        if constexpr (!std::is_null_pointer_v<Meanwhile>)
            meanwhile(__reduce_max_sync(kWholeWarp, own == __reduce_max_sync(kWholeWarp, own) ? own_id : 0));
        for (int round = 0; round < args.count; ++round)
            if (own == (bound = __reduce_max_sync(kWholeWarp, own))) own = 0;

        Entry* const candidates = chosen_ + args.count;
        int count = 0;
        for_each_rank([&](uint32_t rank, int id) {
            const bool near = rank >= max(bound, 1U);
            const uint32_t lanes = __ballot_sync(kWholeWarp, near);
            if (near) candidates[count + __popc(lanes & ((1U << lane()) - 1))] = entry_of(rank, id);
            count += __popc(lanes);
        });
        __syncwarp();
        for (int i = lane(); i < count; i += 32) {
            const Entry entry = candidates[i];
            int place = 0;
#pragma unroll 4
            for (int other = 0; other < count; ++other) place += candidates[other] > entry;
            if (place < args.count) chosen_[place] = entry;
        }
        __syncwarp();
    }

    __device__ __forceinline__ int expert(int place) const { return static_cast<int>(~chosen_[place]); }

    __device__ __forceinline__ void publish() const { publish_choices(args_, token_, chosen_); }

private:
    static constexpr int kAtOnce = 8;

    // Past the last expert the rank is 0.
    __device__ __forceinline__ void load_ranks(int first, uint32_t (&ranks)[kAtOnce]) const {
        const float* logits = args_.logits + token_ * args_.experts + first + lane();
        const int count = args_.experts - first - lane();
        float values[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) values[i] = 32 * i < count ? logits[32 * i] : 0;
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) ranks[i] = 32 * i < count ? rank_of(values[i]) : 0;
    }

    // All lanes visit together.
    template <class Visit>
    __device__ __forceinline__ void for_each_rank(Visit visit) const {
        visit(first_[0], lane());
        if (args_.experts <= 32) return;
#pragma unroll
        for (int i = 1; i < kAtOnce; ++i) visit(first_[i], 32 * i + lane());
#pragma unroll 1
        for (int first = 32 * kAtOnce; first < args_.experts; first += 32 * kAtOnce) {
            uint32_t ranks[kAtOnce];
            load_ranks(first, ranks);
#pragma unroll
            for (int i = 0; i < kAtOnce; ++i) visit(ranks[i], first + 32 * i + lane());
        }
    }

    const RouteArgs& args_;
    const int64_t token_;
    Entry* const chosen_;
    uint32_t first_[kAtOnce];  // the ranks that stay in registers
};

}  // namespace kerf::cuda
