// Choosing experts, and the bookkeeping that turns their work on many tokens into one grouped product.
#include <algorithm>
#include <bit>

#include "ggml/cuda/gemm/packed_quad.h"
#include "ggml/cuda/moe/top_k.cuh"

namespace kerf::cuda {
namespace {

constexpr int kRouteWarps = 2, kCombineThreads = 128, kSortThreads = 1024;

// A warp per token. Padding is left out: its logits tend to tie, which takes ten times as long.
__global__ void KERF_LATENCY_BOUND(32 * kRouteWarps)
    route(const __grid_constant__ RouteArgs args, int tokens, const StepHeader* step) {
    release_next_kernel();
    if (step) tokens = min(tokens, step->tokens);
    await_inputs();
    if (const int token = blockIdx.x * kRouteWarps + warp(); token < tokens)
        WarpTopK(args, token, shared_at<uint8_t>(warp() * args.top_k_bytes())).publish();
}

// The sums of `own` over the threads before this one. `totals` gains those over all.
__device__ int2 sums_before(int2 own, int2& totals) {
    __shared__ int2 by_warp[kSortThreads / 32];
    const int2 through = {sum_through_lane(own.x), sum_through_lane(own.y)};
    __syncthreads();
    if (lane() == 31) by_warp[warp()] = through;
    __syncthreads();
    const auto add_warps = [](int2 start, int warps) {
        const int2 one = lane() < warps ? by_warp[lane()] : int2{};
        return int2{start.x + __reduce_add_sync(kWholeWarp, one.x), start.y + __reduce_add_sync(kWholeWarp, one.y)};
    };
    const int2 earlier = add_warps(totals, warp());
    totals = add_warps(totals, blockDim.x / 32);
    return {earlier.x + through.x - own.x, earlier.y + through.y - own.y};
}

// Turns each expert's count into its first row, and cuts its rows into groups of about one size.
__device__ void make_groups(int* counts, int experts, const SortedPairs& sorted) {
    const int multiple = min(sorted.group_tokens, 16);
    int2 totals{};  // of rows and of groups
    for (int expert = threadIdx.x; expert - threadIdx.x < experts; expert += blockDim.x) {
        const int count = expert < experts ? counts[expert] : 0;
        const int groups = quotient(count + sorted.group_tokens - 1, sorted.group_tokens);
        const auto [row, group] = sums_before({count, groups}, totals);
        if (expert < experts) counts[expert] = row;
        const int size = groups > 1 ? multiple * quotient(count + multiple * groups - 1, multiple * groups) : count;
        for (int i = 0; i < groups && blockIdx.x == 0; ++i)
            sorted.groups[group + i] = {
                .expert = expert, .first = row + i * size, .count = min(size, count - i * size), .alone = groups == 1};
    }
    for (int i = totals.y + threadIdx.x; i < sorted.group_count && blockIdx.x == 0; i += blockDim.x)
        sorted.groups[i] = {};
    if (blockIdx.x == 0 && threadIdx.x == 0) *sorted.used_groups = totals.y;
}

KERF_HOST_DEVICE int count_bytes(const RouteArgs& route) { return 8 * (route.experts / 2 + 1); }

// A counting sort. Every block counts all pairs, and then places those of its own experts, since the scattered stores
// take the time. The pairs of tokens that only pad the step come last. With logits there is one block, which has a warp
// to route each token.
__global__ void KERF_LATENCY_BOUND(kSortThreads)
    sort_pairs(const __grid_constant__ RouteArgs route, int tokens, const StepHeader* step, int choices,
               const SortedPairs sorted) {
    release_next_kernel();
    int* const counts = shared_at<int>(0);
    const int shared = route.experts, real_tokens = min(tokens, step->tokens);
    for (int i = threadIdx.x; i <= shared; i += blockDim.x)
        counts[i] = i == shared && choices > route.count ? real_tokens : 0;
    await_inputs();
    if (route.logits && warp() < real_tokens)
        WarpTopK(route, warp(), shared_at<uint8_t>(count_bytes(route) + warp() * route.top_k_bytes())).publish();
    __syncthreads();
    const int routed = real_tokens * route.count;
#pragma unroll 8
    for (int i = threadIdx.x; i < routed; i += blockDim.x) atomicAdd(&counts[static_cast<int>(route.ids[i])], 1);
    __syncthreads();
    make_groups(counts, shared + 1, sorted);
    __syncthreads();
    const auto place = [&](int token, int choice, int expert, int row) {
        sorted.row[token * choices + choice] = row;
        sorted.token[row] = token;
        sorted.expert[row] = expert;
    };
#pragma unroll 8
    for (int i = threadIdx.x; i < routed; i += blockDim.x)
        if (const int expert = static_cast<int>(route.ids[i]); (expert & (gridDim.x - 1)) == blockIdx.x)
            place(i / route.count, i % route.count, expert, atomicAdd(&counts[expert], 1));
    const int first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    for (int token = first; token < real_tokens && choices > route.count; token += stride)
        place(token, route.count, shared, counts[shared] + token);
    for (int pair = real_tokens * choices + first; pair < tokens * choices; pair += stride)
        place(pair / choices, pair % choices, 0, pair);
}

// Where some of a token's routed results are, and their weights.
struct Choices {
    static constexpr int kAtOnce = 12;
    int rows[kAtOnce];
    float weights[kAtOnce];

    __device__ __forceinline__ void load(const RouteArgs& route, const ExpertResults& results, int64_t token,
                                         int first) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
            if (first + i < results.choices)
                rows[i] = __ldcg(results.row_of_pair + token * results.choices + first + i);
            if (first + i < route.count) weights[i] = __ldcg(route.weights + token * route.count + first + i);
        }
    }
};

// Eight neighbouring lanes trade the columns of their PackedQuads for four consecutive ones each.
__device__ __forceinline__ void put_in_order(float (&sums)[4]) {
    __shared__ float4 columns[kCombineThreads];
    float* const own = reinterpret_cast<float*>(columns + threadIdx.x / 8 * 8) + threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < 4; ++i) own[8 * i] = sums[i];
    __syncwarp(0xffU << lane() / 8 * 8);
    const float4 quad = columns[threadIdx.x];
    sums[0] = quad.x;
    sums[1] = quad.y;
    sums[2] = quad.z;
    sums[3] = quad.w;
}

// A thread takes four columns of a token. The routing is several kernels old, so it can be read before the wait.
// Grid: (token, columns).
template <bool Packed, bool Ragged>
__global__ void __launch_bounds__(kCombineThreads, Packed ? 6 : 4)
    combine_experts(const __grid_constant__ ExpertArgs args, const ExpertResults results) {
    release_next_kernel();
    const int64_t token = blockIdx.x, width = args.input.width;
    const int col = 4 * (blockIdx.y * kCombineThreads + threadIdx.x);
    Choices choices;
    choices.load(args.route, results, token, 0);
    await_inputs();
    const int quads = PackedQuad::count_for(args.input.width);
    if (col >= (Packed ? 4 * quads : width)) return;
    const auto load = [&](const float* rows, int64_t row) {
        const float* x = rows + row * width + col;
        if (!Ragged) return *reinterpret_cast<const float4*>(x);
        return float4{x[0], col + 1 < width ? x[1] : 0, col + 2 < width ? x[2] : 0, col + 3 < width ? x[3] : 0};
    };
    float sums[4] = {};
    const auto add = [&](float weight, const float4& y) {
        sums[0] += weight * y.x;
        sums[1] += weight * y.y;
        sums[2] += weight * y.z;
        sums[3] += weight * y.w;
    };
    const float gate = sigmoid(load_if(args.shared_gate, args.shared_gate + token));
    const float4 shared = results.shared && col < width ? load(results.shared, token) : float4{};
    const float4 residual = args.residual && col < width ? load(args.residual, token) : float4{};
    // Each round's loads are in flight together.
#pragma unroll 1
    for (int first = 0; first < results.choices; first += Choices::kAtOnce) {
        if (first > 0) choices.load(args.route, results, token, first);
        std::conditional_t<Packed, PackedQuad, float4> routed[Choices::kAtOnce] = {};
#pragma unroll
        for (int i = 0; i < Choices::kAtOnce; ++i) {
            if (first + i >= results.choices) continue;
            if constexpr (Packed) {
                routed[i] =
                    reinterpret_cast<const PackedQuad*>(results.routed)[int64_t{choices.rows[i]} * quads + col / 4];
            } else {
                routed[i] = load(results.routed, choices.rows[i]);
            }
        }
#pragma unroll
        for (int i = 0; i < Choices::kAtOnce; ++i) {
            const float weight = first + i < args.route.count ? choices.weights[i] : gate;
            if constexpr (Packed) {
                if (first + i < results.choices) routed[i].add_to(sums, weight);
            } else {
                add(weight, routed[i]);
            }
        }
    }
    if (Packed) put_in_order(sums);
    if (col >= width) return;
    add(gate, shared);
    add(1, residual);
    float* const out = args.out + token * width + col;
    if (!Ragged) *reinterpret_cast<float4*>(out) = {sums[0], sums[1], sums[2], sums[3]};
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (Ragged && col + i < width) out[i] = sums[i];
}

}  // namespace

void launch_route(const Stream& stream, const RouteArgs& args, int tokens, const StepHeader* step) {
    launch<route>(stream, blocks_for(tokens, kRouteWarps), 32 * kRouteWarps, kRouteWarps * args.top_k_bytes(), args,
                  tokens, step);
}

void launch_sort_pairs(const Stream& stream, RouteArgs route, int tokens, const StepHeader* step, int choices,
                       const SortedPairs& sorted) {
    constexpr int kMostBlocks = 32;
    const int pairs = tokens * choices, routing_bytes = count_bytes(route) + tokens * route.top_k_bytes();
    const int blocks = std::min<int>(std::bit_ceil<unsigned>(blocks_for(pairs, kSortThreads)), kMostBlocks);
    if (route.logits && (blocks > 1 || tokens > kSortThreads / 32 || routing_bytes > stream.shared_memory / 2)) {
        launch_route(stream, route, tokens, step);
        route.logits = nullptr;
    }
    const int warps = std::max(blocks_for(std::max(pairs, route.experts + 1), 32), route.logits ? tokens : 0);
    launch<sort_pairs>(stream, blocks, std::min(32 * warps, kSortThreads),
                       route.logits ? routing_bytes : count_bytes(route), route, tokens, step, choices, sorted);
}

void launch_combine_experts(const Stream& stream, const ExpertArgs& args, const ExpertResults& results) {
    const dim3 grid(args.tokens, blocks_for(args.input.width, 4 * kCombineThreads));
    const bool ragged = args.input.width % 4;
    const auto kernel = [&]<bool Packed>(std::bool_constant<Packed>) {
        ragged ? launch<combine_experts<Packed, true>>(stream, grid, kCombineThreads, 0, args, results)
               : launch<combine_experts<Packed, false>>(stream, grid, kCombineThreads, 0, args, results);
    };
    results.packed ? kernel(std::true_type{}) : kernel(std::false_type{});
}

}  // namespace kerf::cuda
