// Choosing experts, and the bookkeeping that turns their work on many tokens into one grouped product.
#include "ggml/cuda/primitives.cuh"

namespace kerf::cuda {
namespace {

constexpr int kRouteWarps = 4, kHeldLogits = 16;  // a lane's registers cover 512 experts
constexpr int kThreads = 256, kSortThreads = 1024;

// Orders like the logit, with NaN on top and both zeros alike; never 0.
__device__ uint32_t rank_of(float logit) {
    const uint32_t bits = __float_as_uint(logit != logit ? INFINITY : logit + 0.0F);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

__device__ float logit_of(uint32_t rank) { return __uint_as_float(rank >> 31 ? rank & 0x7fffffff : ~rank); }

// op::Route, a warp per token. Each round takes the best expert that ranks after the one before.
__global__ void __launch_bounds__(32 * kRouteWarps)
    route(const float* logits, int tokens, int experts, int count, bool renormalize, float* ids, float* weights) {
    begin_kernel();
    const int lane = threadIdx.x % 32;
    const int64_t token = blockIdx.x * kRouteWarps + threadIdx.x / 32;
    if (token >= tokens) return;
    logits += token * experts, ids += token * count, weights += token * count;
    uint32_t held[kHeldLogits];
#pragma unroll
    for (int j = 0; j < kHeldLogits; ++j) held[j] = lane + 32 * j < experts ? rank_of(logits[lane + 32 * j]) : 0;
    const auto for_each = [&](auto visit) {
#pragma unroll
        for (int j = 0; j < kHeldLogits; ++j) visit(held[j], lane + 32 * j);
        for (int id = lane + 32 * kHeldLogits; id < experts; id += 32) visit(rank_of(logits[id]), id);
    };
    uint32_t last_rank = UINT32_MAX;
    int last_id = -1;
    float top = 0, total = 0, first_odds = 0;
    for (int place = 0; place < count; ++place) {
        uint32_t best_rank = 0;
        int best_id = 0;
        for_each([&](uint32_t rank, int id) {
            if (rank > best_rank && (rank < last_rank || (rank == last_rank && id > last_id)))
                best_rank = rank, best_id = id;
        });
        last_rank = __reduce_max_sync(kWholeWarp, best_rank);
        last_id = __reduce_min_sync(kWholeWarp, best_rank == last_rank ? best_id : INT32_MAX);
        if (place == 0) top = logit_of(last_rank);
        const float odds = expf(logit_of(last_rank) - top);
        total += odds;
        if (place % 32 != lane) continue;
        ids[place] = static_cast<float>(last_id);
        (place < 32 ? first_odds : weights[place]) = odds;
    }
    if (!renormalize) {
        total = 0;
        for_each([&](uint32_t rank, int) { total += rank ? expf(logit_of(rank) - top) : 0; });
        total = warp_sum(total);
    }
    for (int place = lane; place < count; place += 32)
        weights[place] = (place < 32 ? first_odds : weights[place]) / total;
}

__device__ int sum_of_lanes_before(int value) {
    int sum = value;
    for (int offset = 1; offset < 32; offset *= 2)
        if (const int other = __shfl_up_sync(kWholeWarp, sum, offset); threadIdx.x % 32 >= offset) sum += other;
    return sum - value;
}

// A counting sort, in one block.
__global__ void __launch_bounds__(kSortThreads)
    sort_pairs(const float* ids, int pairs, int chosen, int experts, const SortedPairs sorted) {
    begin_kernel();
    for (int i = threadIdx.x; i < experts; i += kSortThreads) sorted.cursors[i] = 0;
    for (int i = threadIdx.x; i < sorted.group_count; i += kSortThreads) sorted.groups[i] = {};
    __syncthreads();
    for (int pair = threadIdx.x; pair < pairs; pair += kSortThreads)
        sorted.row[pair] = atomicAdd(&sorted.cursors[static_cast<int>(ids[pair])], 1);
    __syncthreads();
    for (int first = 0, rows = 0, groups = 0; threadIdx.x < 32 && first < experts; first += 32) {
        const int expert = first + threadIdx.x, count = expert < experts ? __ldcg(sorted.cursors + expert) : 0;
        const int own_groups = blocks_for(count, kGemmTokens);
        const int row = rows + sum_of_lanes_before(count), group = groups + sum_of_lanes_before(own_groups);
        if (expert < experts) sorted.cursors[expert] = row;
        for (int i = 0; i < own_groups; ++i)
            sorted.groups[group + i] = {expert, row + i * kGemmTokens, min(kGemmTokens, count - i * kGemmTokens)};
        rows = __shfl_sync(kWholeWarp, row + count, 31);
        groups = __shfl_sync(kWholeWarp, group + own_groups, 31);
    }
    __syncthreads();
    for (int pair = threadIdx.x; pair < pairs; pair += kSortThreads) {
        const int expert = static_cast<int>(ids[pair]), row = sorted.row[pair] += __ldcg(sorted.cursors + expert);
        sorted.token[row] = pair / chosen;
        sorted.expert[row] = expert;
    }
}

// Grid: (tokens, columns).
__global__ void __launch_bounds__(kThreads)
    combine_experts(const __grid_constant__ ExpertArgs args, const int* row_of_pair, const float* results,
                    const float* shared) {
    begin_kernel();
    const int64_t token = blockIdx.x, width = args.input.width, col = blockIdx.y * kThreads + threadIdx.x,
                  at = token * width + col;
    if (col >= width) return;
    float sum = shared ? sigmoid(args.shared_gate[token]) * shared[at] : 0;
#pragma unroll 4
    for (int64_t pair = token * args.chosen; pair < (token + 1) * args.chosen; ++pair)
        sum += args.weights[pair] * results[row_of_pair[pair] * width + col];
    args.out[at] = sum + (args.residual ? args.residual[at] : 0);
}

}  // namespace

void launch_route(const Stream& stream, const float* logits, int tokens, int experts, int count, bool renormalize,
                  float* ids, float* weights) {
    launch<route>(stream, blocks_for(tokens, kRouteWarps), 32 * kRouteWarps, 0, logits, tokens, experts, count,
                  renormalize, ids, weights);
}

void launch_sort_pairs(const Stream& stream, const float* ids, int tokens, int chosen, int experts,
                       const SortedPairs& sorted) {
    launch<sort_pairs>(stream, 1, kSortThreads, 0, ids, tokens * chosen, chosen, experts, sorted);
}

void launch_combine_experts(const Stream& stream, const ExpertArgs& args, const int* row_of_pair, const float* results,
                            const float* shared, int tokens) {
    launch<combine_experts>(stream, dim3(tokens, blocks_for(args.input.width, kThreads)), kThreads, 0, args,
                            row_of_pair, results, shared);
}

}  // namespace kerf::cuda
