// The ops that only a block's draft pass has.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/draft_block.h"

namespace kerf::cuda {
namespace {

constexpr int kConvThreads = 256, kScanThreads = 1024;

// Grid: (token, channels).
__global__ void __launch_bounds__(kConvThreads) block_conv(const BlockConvArgs args) {
    begin_kernel();
    const int row = blockIdx.x, channel = blockIdx.y * kConvThreads + threadIdx.x, groups = args.channels / args.group;
    if (channel >= args.channels) return;
    const float* base = args.base + args.side * args.taps * args.channels + channel;
    const float* gates = args.gates + (2 * row + args.side) * args.taps * groups + channel / args.group;
    float sum = 0;
    for (int j = 0; j < args.taps; ++j) {
        sum += (base[j * args.channels] + gates[j * groups]) * args.x[(row - j) * args.channels + channel];
        if (row == j || args.tokens[row - j - 1].later == 0) break;  // that was the block's first token
    }
    args.out[row * args.channels + channel] = sum;
}

struct Choice {
    float score = -INFINITY;
    int id = INT32_MAX;

    __device__ bool beats(const Choice& other) const {
        return score > other.score || (score == other.score && id < other.id);
    }
};

__device__ Choice warp_best(Choice own) {
    for (int offset = 16; offset > 0; offset /= 2) {
        const Choice other{__shfl_xor_sync(kWholeWarp, own.score, offset), __shfl_xor_sync(kWholeWarp, own.id, offset)};
        if (other.beats(own)) own = other;
    }
    return own;
}

// A block per output. Thread t has the ids that leave the remainder t, and holds the best of them that is not taken.
// When that is taken, its warp finds it the next.
__global__ void __launch_bounds__(kScanThreads) candidates(const CandidatesArgs args) {
    __shared__ float scores[2][32];  // rounds alternate, so that each needs one barrier
    __shared__ int ids[2][32];
    begin_kernel();
    const RunInfo* run = args.step.runs;
    while (args.step.outputs[blockIdx.x] >= run->first_token + run->length) ++run;
    const int end = min(args.vocabulary, run->sampling.vocabulary);
    const float* logits = args.logits + int64_t{blockIdx.x} * args.vocabulary;

    Choice own;
#pragma unroll 8
    for (int id = threadIdx.x; id < end; id += kScanThreads)
        if (logits[id] > own.score) own = {logits[id], id};
    for (int place = 0; place < args.count; ++place) {
        const Choice of_warp = warp_best(own);
        if (lane() == 0) scores[place % 2][warp()] = of_warp.score, ids[place % 2][warp()] = of_warp.id;
        __syncthreads();
        const Choice taken = warp_best({scores[place % 2][lane()], ids[place % 2][lane()]});
        const bool exists = taken.id < end;
        if (threadIdx.x == 0) {
            args.ids[blockIdx.x * args.count + place] = static_cast<float>(exists ? taken.id : 0);
            args.scores[blockIdx.x * args.count + place] = taken.score;
        }
        const int holder = taken.id % kScanThreads;
        if (!exists || holder / 32 != warp()) continue;
        Choice next;
        for (int id = holder + lane() * kScanThreads; id < end; id += 32 * kScanThreads)
            if (logits[id] > next.score && taken.beats({logits[id], id})) next = {logits[id], id};
        next = warp_best(next);
        if (threadIdx.x == holder) own = next;
    }
}

// A block per run, and a warp per candidate.
__global__ void __launch_bounds__(32 * kMostCandidates) end_block(const EndBlockArgs args) {
    __shared__ float scores[2][kMostCandidates];  // outputs alternate, so that each needs one barrier
    await_inputs();
    const RunInfo& run = args.runs[blockIdx.x];
    const float* before = args.anchors + run.first_token * args.rank;
    for (int i = 0; i < run.length - 1; ++i) {
        const int row = run.first_token - blockIdx.x + i, at = row * args.count + warp();
        float sum = 0;
        for (int j = lane(); j < args.rank; j += 32)
            sum += before[j] * args.queries[row * args.rank + j] * args.successors[at * args.rank + j];
        float score = args.scores[at] + warp_sum(sum);
        if (run.sampling.temperature > 0)
            score = score / run.sampling.temperature +
                    gumbel_noise(run.sampling.seed, run.start + i, static_cast<int>(args.ids[at]));
        if (lane() == 0) scores[i % 2][warp()] = score;
        __syncthreads();
        int best = 0;
        for (int other = 1; other < args.count; ++other)
            if (scores[i % 2][other] > scores[i % 2][best]) best = other;
        if (threadIdx.x == 0) args.out[blockIdx.x * kMostAhead + i] = args.ids[row * args.count + best];
        before = args.predecessors + (row * args.count + best) * args.rank;
    }
}

}  // namespace

void launch_block_conv(const Stream& stream, const BlockConvArgs& args, int tokens) {
    launch<block_conv>(stream, dim3(tokens, blocks_for(args.channels, kConvThreads)), kConvThreads, 0, args);
}

void launch_candidates(const Stream& stream, const CandidatesArgs& args, int outputs) {
    launch<candidates>(stream, outputs, kScanThreads, 0, args);
}

void launch_end_block(const Stream& stream, const EndBlockArgs& args, int runs) {
    launch<end_block>(stream, runs, 32 * args.count, 0, args);
}

}  // namespace kerf::cuda
