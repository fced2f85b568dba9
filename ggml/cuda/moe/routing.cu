// Choosing experts, and the bookkeeping that turns their work on many tokens into one grouped product.
#include "ggml/cuda/moe/top_k.cuh"

namespace kerf::cuda {
namespace {

constexpr int kRouteWarps = 2, kThreads = 256, kSortThreads = 1024;

// A warp per token.
__global__ void __launch_bounds__(32 * kRouteWarps) route(const __grid_constant__ RouteArgs args, int tokens) {
    extern __shared__ uint4 shared[];
    begin_kernel();
    if (const int token = blockIdx.x * kRouteWarps + warp(); token < tokens)
        WarpTopK(args, token, reinterpret_cast<uint8_t*>(shared) + warp() * args.top_k_bytes()).publish();
}

__device__ int sum_of_lanes_before(int value) { return sum_through_lane(value) - value; }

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
    for (int64_t pair = token * args.route.count; pair < (token + 1) * args.route.count; ++pair)
        sum += args.route.weights[pair] * results[row_of_pair[pair] * width + col];
    args.out[at] = sum + (args.residual ? args.residual[at] : 0);
}

}  // namespace

void launch_route(const Stream& stream, const RouteArgs& args, int tokens) {
    launch<route>(stream, blocks_for(tokens, kRouteWarps), 32 * kRouteWarps, kRouteWarps * args.top_k_bytes(), args,
                  tokens);
}

void launch_sort_pairs(const Stream& stream, const float* ids, int tokens, int chosen, int experts,
                       const SortedPairs& sorted) {
    launch<sort_pairs>(stream, 1, kSortThreads, 0, ids, tokens * chosen, chosen, experts, sorted);
}

void launch_combine_experts(const Stream& stream, const ExpertArgs& args, const int* row_of_pair, const float* results,
                            const float* shared) {
    launch<combine_experts>(stream, dim3(args.tokens, blocks_for(args.input.width, kThreads)), kThreads, 0, args,
                            row_of_pair, results, shared);
}

}  // namespace kerf::cuda
