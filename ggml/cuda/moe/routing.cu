// Choosing experts, and the bookkeeping that turns their work on many tokens into one grouped product.
#include "ggml/cuda/moe/top_k.cuh"

namespace kerf::cuda {
namespace {

constexpr int kRouteWarps = 2, kCombineThreads = 128, kSortThreads = 1024;

// A warp per token.
__global__ void __launch_bounds__(32 * kRouteWarps) route(const __grid_constant__ RouteArgs args, int tokens) {
    begin_kernel();
    if (const int token = blockIdx.x * kRouteWarps + warp(); token < tokens)
        WarpTopK(args, token, shared_at<uint8_t>(warp() * args.top_k_bytes())).publish();
}

// By one warp. Turns each expert's count into its first row, and cuts its rows into groups of about one size. Returns
// the number of groups.
__device__ int make_groups(int* counts, int experts, const SortedPairs& sorted) {
    int rows = 0, groups = 0;
    for (int expert = lane(); expert - lane() <= experts; expert += 32) {
        const int count = expert < experts ? counts[expert] : 0, own_groups = blocks_for(count, sorted.group_tokens);
        const int row = rows + sum_through_lane(count) - count,
                  group = groups + sum_through_lane(own_groups) - own_groups;
        if (expert <= experts) counts[expert] = row;
        const int size = own_groups > 1 ? 16 * blocks_for(count, 16 * own_groups) : count;
        for (int i = 0; i < own_groups; ++i)
            sorted.groups[group + i] = {.expert = expert,
                                        .first = row + i * size,
                                        .count = min(size, count - i * size),
                                        .alone = own_groups == 1};
        rows = __shfl_sync(kWholeWarp, row + count, 31);
        groups = __shfl_sync(kWholeWarp, group + own_groups, 31);
    }
    return groups;
}

// A counting sort, in one block. The pairs of tokens that only pad the step come last, and join no group.
__global__ void __launch_bounds__(kSortThreads)
    sort_pairs(const RouteArgs route, int pairs, const StepHeader* step, int choices, const SortedPairs sorted) {
    __shared__ int groups;
    release_next_kernel();
    int* const counts = shared_at<int>(0);
    const int experts = route.experts + 1, real_pairs = min(pairs, step->tokens * choices);
    for (int i = threadIdx.x; i <= experts; i += kSortThreads) counts[i] = 0;
    __syncthreads();
    await_inputs();
    const auto expert_of = [&](int pair) {
        const int token = pair / choices, choice = pair - token * choices;
        if (pair >= real_pairs) return experts;
        return choice < route.count ? static_cast<int>(route.ids[token * route.count + choice]) : route.experts;
    };
#pragma unroll 4
    for (int pair = threadIdx.x; pair < pairs; pair += kSortThreads) atomicAdd(&counts[expert_of(pair)], 1);
    __syncthreads();
    if (warp() == 0)
        if (const int count = make_groups(counts, experts, sorted); lane() == 0) groups = count;
    __syncthreads();
    for (int i = groups + threadIdx.x; i < sorted.group_count; i += kSortThreads) sorted.groups[i] = {};
#pragma unroll 4
    for (int pair = threadIdx.x; pair < pairs; pair += kSortThreads) {
        const int expert = expert_of(pair), row = atomicAdd(&counts[expert], 1);
        sorted.row[pair] = row;
        sorted.token[row] = pair / choices;
        sorted.expert[row] = expert < experts ? expert : 0;
    }
}

// A thread takes four columns of a token. Grid: (token, columns).
template <bool Bf16>
__global__ void __launch_bounds__(kCombineThreads)
    combine_experts(const __grid_constant__ ExpertArgs args, const ExpertResults results) {
    begin_kernel();
    const int64_t token = blockIdx.x, width = args.input.width;
    const int col = 4 * (blockIdx.y * kCombineThreads + threadIdx.x);
    if (col >= width) return;
    const auto load = [&](const float* rows, int64_t row) {
        const float* x = rows + row * width + col;
        if (width % 4 == 0) return *reinterpret_cast<const float4*>(x);
        return float4{x[0], col + 1 < width ? x[1] : 0, col + 2 < width ? x[2] : 0, col + 3 < width ? x[3] : 0};
    };
    const auto load_routed = [&](int64_t row) {
        if (!Bf16) return load(results.routed, row);
        const uint2 pairs = reinterpret_cast<const uint2*>(results.routed)[row * ((width + 3) / 4) + col / 4];
        return float4{__uint_as_float(pairs.x << 16), __uint_as_float(pairs.x & 0xffff0000),
                      __uint_as_float(pairs.y << 16), __uint_as_float(pairs.y & 0xffff0000)};
    };
    float sums[4] = {};
    const auto add = [&](float weight, const float4& y) {
        sums[0] += weight * y.x, sums[1] += weight * y.y, sums[2] += weight * y.z, sums[3] += weight * y.w;
    };
    const float shared_weight = args.shared_gate ? sigmoid(args.shared_gate[token]) : 0;
    if (results.shared) add(shared_weight, load(results.shared, token));
#pragma unroll 5
    for (int choice = 0; choice < results.choices; ++choice)
        add(choice < args.route.count ? args.route.weights[token * args.route.count + choice] : shared_weight,
            load_routed(results.row_of_pair[token * results.choices + choice]));
    if (args.residual) add(1, load(args.residual, token));
    float* const out = args.out + token * width + col;
    if (width % 4 == 0) {
        *reinterpret_cast<float4*>(out) = {sums[0], sums[1], sums[2], sums[3]};
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (col + i < width) out[i] = sums[i];
}

}  // namespace

void launch_route(const Stream& stream, const RouteArgs& args, int tokens) {
    launch<route>(stream, blocks_for(tokens, kRouteWarps), 32 * kRouteWarps, kRouteWarps * args.top_k_bytes(), args,
                  tokens);
}

void launch_sort_pairs(const Stream& stream, const RouteArgs& route, int tokens, const StepHeader* step, int choices,
                       const SortedPairs& sorted) {
    launch<sort_pairs>(stream, 1, kSortThreads, sizeof(int) * (route.experts + 2), route, tokens * choices, step,
                       choices, sorted);
}

void launch_combine_experts(const Stream& stream, const ExpertArgs& args, const ExpertResults& results) {
    const dim3 grid(args.tokens, blocks_for(args.input.width, 4 * kCombineThreads));
    results.bf16 ? launch<combine_experts<true>>(stream, grid, kCombineThreads, 0, args, results)
                 : launch<combine_experts<false>>(stream, grid, kCombineThreads, 0, args, results);
}

}  // namespace kerf::cuda
