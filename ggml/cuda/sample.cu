// Drawing the next token (see Sampling in step.h). Many blocks apply the penalties and find the best logit of each
// chunk. One block then finds the filters' cut-offs without sorting, skipping chunks that lie beyond them: by counting
// if top-k leaves a short list, and else by radix selection.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/sample.h"

namespace kerf::cuda {
namespace {

constexpr int kScanThreads = 256, kDrawThreads = 1024;
constexpr int kDigitBits = 10, kKeyBits = 3 * kDigitBits;
static_assert(kDrawThreads == 1 << kDigitBits);

// A key is a distance below the largest logit, over the temperature, in fixed point.
constexpr float kKeyUnit = 0x1p25F;
static_assert(kSampledRange * kKeyUnit < 1 << kKeyBits);

using Count = unsigned long long;

__device__ ChunkBest no_choice() { return {-INFINITY, INT32_MAX}; }

__device__ ChunkBest better(ChunkBest a, ChunkBest b) {
    return b.logit > a.logit || (b.logit == a.logit && b.id < a.id) ? b : a;
}

__device__ ChunkBest warp_best(ChunkBest best) {
#pragma unroll
    for (int offset = 16; offset > 0; offset /= 2)
        best = better(best,
                      {__shfl_xor_sync(kWholeWarp, best.logit, offset), __shfl_xor_sync(kWholeWarp, best.id, offset)});
    return best;
}

__device__ ChunkBest block_best(ChunkBest best) {
    return across_block(best, no_choice(), [](ChunkBest b) { return warp_best(b); });
}

__device__ uint16_t* history_of(const RunInfo& run, const SampleArgs& args) {
    return args.history + int64_t{run.slot} * args.history_width;
}

__device__ bool is_drawn(const RunInfo& run, const SampleArgs& args) {
    return run.steered == (args.steering != nullptr);
}

// A warp per chunk. A run's draws are made at once, each with the history as it would be if the drafts before it had
// been drawn. Grid: (chunks, draw).
__global__ void __launch_bounds__(kScanThreads) scan_logits(const __grid_constant__ SampleArgs args) {
    release_next_kernel();
    const DrawInfo own = args.step.draws[blockIdx.y];
    if (own.run == kNoRun) return leave_idle();
    const RunInfo run = args.step.runs[own.run];
    await_inputs();
    const int chunk = (blockIdx.x * kScanThreads + threadIdx.x) / 32,
              chunks = blocks_for(args.vocabulary, kSampleChunk);
    if (!is_drawn(run, args) || chunk >= chunks) return;
    const int64_t width = args.vocabulary;
    const int first = chunk * kSampleChunk + threadIdx.x % 32, end = min(args.vocabulary, run.sampling.vocabulary);
    float logits[kSampleChunk / 32];
    uint16_t history[kSampleChunk / 32];
#pragma unroll
    for (int j = 0; j < kSampleChunk / 32; ++j) {
        const int id = min(first + 32 * j, end - 1);
        logits[j] = args.logits[own.output * width + id];
        history[j] = run.sampling.penalizes() ? history_of(run, args)[id] : 0;
    }
    for (int earlier = run.first_draw; run.sampling.penalizes() && earlier < blockIdx.y; ++earlier) {
        const DrawInfo before = args.step.draws[earlier];
        const int draft = args.step.tokens[before.token + 1].id;
#pragma unroll
        for (int j = 0; j < kSampleChunk / 32; ++j) {
            if (first + 32 * j == before.expiring) history[j] &= ~kRecent;
            if (first + 32 * j == draft) history[j] = drawn_again(history[j]);
        }
    }
#pragma unroll
    for (int j = 0; j < kSampleChunk / 32; ++j) logits[j] = penalized(logits[j], history[j], run.sampling);
    const DrawSteering steering = args.steering ? args.steering[own.output] : DrawSteering{};
    ChunkBest best = no_choice();
#pragma unroll
    for (int j = 0; j < kSampleChunk / 32; ++j) {
        const int id = first + 32 * j;
        if (id >= end) break;
        const float logit = steering.applied_to(logits[j], id);
        args.adjusted[blockIdx.y * width + id] = logit;
        best = better(best, isfinite(logits[j]) ? ChunkBest{logit, id} : ChunkBest{INFINITY, kNonFiniteLogits});
    }
    best = warp_best(best);
    if (threadIdx.x % 32 == 0) args.chunks[blockIdx.y * chunks + chunk] = best;
}

// The tokens of one run whose key is at most `limit`.
struct Candidates {
    const float* logits;
    const ChunkBest* chunks;
    int count, chunk_count;
    float largest, temperature;
    uint32_t limit;

    __device__ float distance(float logit) const { return (largest - logit) / temperature; }
    static __device__ uint32_t key(float distance) { return __float2uint_rz(distance * kKeyUnit); }  // saturates

    // Calls visit(distance, id) for the best token of each chunk.
    template <class Visit>
    __device__ void for_each_best(Visit visit) const {
        for (int chunk = threadIdx.x; chunk < chunk_count; chunk += kDrawThreads)
            if (const float d = distance(chunks[chunk].logit); key(d) <= limit) visit(d, chunks[chunk].id);
    }

    template <class Visit>
    __device__ void for_each(Visit visit) const {
        const int lane = threadIdx.x % 32;
        for (int first = threadIdx.x / 32; first < chunk_count;
             first += kDrawThreads) {  // a warp takes every 32nd chunk
            const int own = first + 32 * lane;
            for (uint32_t near =
                     __ballot_sync(kWholeWarp, own < chunk_count && key(distance(chunks[own].logit)) <= limit);
                 near; near &= near - 1) {
                const int base = (first + 32 * (__ffs(near) - 1)) * kSampleChunk + lane;
                float values[kSampleChunk / 32];
#pragma unroll
                for (int j = 0; j < kSampleChunk / 32; ++j)
                    values[j] = base + 32 * j < count ? logits[base + 32 * j] : -INFINITY;
#pragma unroll
                for (int j = 0; j < kSampleChunk / 32; ++j)
                    if (const float d = distance(values[j]); key(d) <= limit) visit(d, base + 32 * j);
            }
        }
    }
};

// The smallest key at which the candidates' weights add up to wanted(their total), or the current limit if they never
// do. Weights are integers, so the order of the atomic additions does not matter. Among the best of the chunks, the
// leading digit is close enough, and the others are rounded up.
template <bool BestOfChunks, class Weigh, class Wanted>
__device__ uint32_t cut_off(const Candidates& candidates, Weigh weigh, Wanted wanted) {
    using Weight = decltype(weigh(0.F));  // shared memory has a native atomic addition only for 32 bits
    __shared__ Weight bins[kDrawThreads], by_warp[32], still_wanted;
    __shared__ uint32_t found;
    uint32_t prefix = 0;
    Weight target = 0;
    for (int shift = kKeyBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
        bins[threadIdx.x] = 0;
        __syncthreads();
        const auto count = [&](float distance, int) {
            const uint32_t digits = Candidates::key(distance) >> shift;
            if (digits >> kDigitBits == prefix) atomicAdd(&bins[digits % kDrawThreads], weigh(distance));
        };
        BestOfChunks ? candidates.for_each_best(count) : candidates.for_each(count);
        __syncthreads();
        const Weight own = bins[threadIdx.x];
        Weight through = sum_through_lane(own);
        if (threadIdx.x % 32 == 31) by_warp[threadIdx.x / 32] = through;
        __syncthreads();
        const Weight warps = sum_through_lane(by_warp[threadIdx.x % 32]), total = __shfl_sync(kWholeWarp, warps, 31);
        through += __shfl_sync(kWholeWarp, warps, threadIdx.x / 32) - by_warp[threadIdx.x / 32];
        if (target == 0) target = max(wanted(total), Weight{1});
        if (target > total) return candidates.limit;
        if (through >= target && through - own < target) found = threadIdx.x, still_wanted = target - (through - own);
        __syncthreads();
        prefix = prefix << kDigitBits | found;
        target = still_wanted;
        if (BestOfChunks) return min(((prefix + 1) << shift) - 1, candidates.limit);
    }
    return prefix;
}

__device__ Count odds_of(float distance) { return __float2ull_rn(expf(-distance) * 0x1p40F); }

__device__ Count share_of(Count total, float top_p) { return __double2ull_ru(static_cast<double>(total) * top_p); }

constexpr int kShortList = 256;

// Applies top-k and top-p, and returns this thread's token if they keep it, as (-distance, id). Sets `complete` to
// false if the candidates are too many.
__device__ ChunkBest filter_short_list(const Candidates& candidates, const Sampling& sampling, bool& complete) {
    __shared__ uint32_t keys[kShortList];
    __shared__ Count odds[kShortList];
    __shared__ ChunkBest tokens[kShortList];
    __shared__ int size;
    if (threadIdx.x == 0) size = 0;
    __syncthreads();
    candidates.for_each([&](float distance, int id) {
        if (const int at = atomicAdd(&size, 1); at < kShortList)
            keys[at] = Candidates::key(distance), odds[at] = odds_of(distance), tokens[at] = {-distance, id};
    });
    __syncthreads();
    complete = size <= kShortList;
    if (!complete) return no_choice();
    int above = 0;
    Count odds_above = 0;
    if (threadIdx.x < size) {
#pragma unroll 4
        for (int other = 0; other < size; ++other)
            if (keys[other] < keys[threadIdx.x]) ++above, odds_above += odds[other];
    }
    const bool kept = threadIdx.x < size && above < sampling.top_k;
    const Count total = across_block(kept ? odds[threadIdx.x] : 0, Count{0},
                                     [](Count value) { return __shfl_sync(kWholeWarp, sum_through_lane(value), 31); });
    const bool nucleus = sampling.top_p >= 1 || odds_above < max(share_of(total, sampling.top_p), Count{1});
    return kept && nucleus ? tokens[threadIdx.x] : no_choice();
}

// This thread's part in the draw.
__device__ ChunkBest draw_among(Candidates candidates, const Sampling& sampling, int position) {
    const uint32_t min_p_limit = sampling.min_p > 0 ? Candidates::key(-logf(sampling.min_p)) : UINT32_MAX;
    const auto noisy = [&](float distance, int id) {
        return ChunkBest{gumbel_noise(sampling.seed, position, id) - distance, id};
    };
    if (sampling.top_k > 0) {
        const auto one = [](float) { return 1U; };
        const auto top_k = [&](unsigned) { return static_cast<unsigned>(sampling.top_k); };
        candidates.limit = cut_off<true>(candidates, one, top_k);  // the k-th best chunk bounds the k-th best token
        bool complete = false;
        const ChunkBest own = filter_short_list(candidates, sampling, complete);
        if (complete)
            return own.id != no_choice().id && Candidates::key(-own.logit) <= min_p_limit ? noisy(-own.logit, own.id)
                                                                                          : no_choice();
        candidates.limit = cut_off<false>(candidates, one, top_k);
    }
    if (sampling.top_p < 1)
        candidates.limit = cut_off<false>(
            candidates, [](float distance) { return odds_of(distance); },
            [&](Count total) { return share_of(total, sampling.top_p); });
    candidates.limit = min(candidates.limit, min_p_limit);
    ChunkBest best = no_choice();
    candidates.for_each([&](float distance, int id) { best = better(best, noisy(distance, id)); });
    return best;
}

// A block per draw.
__global__ void __launch_bounds__(kDrawThreads) draw(const __grid_constant__ SampleArgs args) {
    release_next_kernel();
    const DrawInfo own = args.step.draws[blockIdx.x];
    if (own.run == kNoRun) return leave_idle();
    const RunInfo run = args.step.runs[own.run];
    const int position = args.step.tokens[own.token].position;
    const Sampling& sampling = run.sampling;
    await_inputs();
    if (!is_drawn(run, args)) return;
    const int chunk_count = blocks_for(args.vocabulary, kSampleChunk);
    const ChunkBest* chunks = args.chunks + blockIdx.x * chunk_count;
    ChunkBest best = no_choice();
    for (int chunk = threadIdx.x; chunk < chunk_count; chunk += kDrawThreads) best = better(best, chunks[chunk]);
    best = block_best(best);

    if (sampling.temperature > 0 && best.id != kNonFiniteLogits) {
        const Candidates candidates{args.adjusted + static_cast<int64_t>(blockIdx.x) * args.vocabulary,
                                    chunks,
                                    min(args.vocabulary, sampling.vocabulary),
                                    chunk_count,
                                    best.logit,
                                    sampling.temperature,
                                    Candidates::key(kSampledRange)};
        best = block_best(draw_among(candidates, sampling, position));
    }
    if (threadIdx.x != 0) return;
    args.out[own.output] = static_cast<float>(best.id);
    if (args.records && run.draws == 1 && sampling.penalizes() && best.id != kNonFiniteLogits)
        record_draw(history_of(run, args), best.id, own.expiring);
}

// For runs of several draws, which count up to the first that differs from its draft. A block per run.
__global__ void __launch_bounds__(kLongestDraftedRun) record_draws(const __grid_constant__ SampleArgs args) {
    __shared__ int drawn[kLongestDraftedRun];
    release_next_kernel();
    const RunInfo run = args.step.runs[blockIdx.x];
    await_inputs();
    if (run.draws <= 1 || !run.sampling.penalizes() || !is_drawn(run, args)) return;
    const DrawInfo* draws = args.step.draws + run.first_draw;
    if (threadIdx.x < run.draws) drawn[threadIdx.x] = static_cast<int>(args.out[draws[threadIdx.x].output]);
    __syncthreads();
    for (int i = 0; threadIdx.x == 0 && i < run.draws && drawn[i] != kNonFiniteLogits; ++i) {
        record_draw(history_of(run, args), drawn[i], draws[i].expiring);
        if (i + 1 < run.draws && drawn[i] != args.step.tokens[draws[i + 1].token].id) break;
    }
}

}  // namespace

void launch_sample(const Stream& stream, const SampleArgs& args, const StepShape& shape) {
    launch<scan_logits>(stream, dim3(blocks_for(args.vocabulary, kSampleChunk * kScanThreads / 32), shape.draws()),
                        kScanThreads, 0, args);
    launch<draw>(stream, shape.draws(), kDrawThreads, 0, args);
    if (shape.drafts > 0) launch<record_draws>(stream, shape.runs, kLongestDraftedRun, 0, args);
}

}  // namespace kerf::cuda
