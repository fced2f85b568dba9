// Attention over the blocks of keys that each token has chosen. Tokens share no keys, so a block of the grid takes one
// token and up to 16 query heads of one KV head, and reads their keys and values straight into tensor-core operands.
//
// In a round each warp scores 16 keys over the whole head. Then each adds up 64 elements of the values of all of the
// round's keys. With few tokens the keys are cut into splits, which a second kernel merges.
#include "ggml/cuda/attention/partial.cuh"
#include "ggml/cuda/sparse/kernels.h"

namespace kerf::cuda {
namespace {

// Neighbouring tokens of a prompt choose many of the same blocks, so these may stay in L2.
template <int Dim, bool Fp8>
__device__ __forceinline__ void load_piece(CachePiece<Dim, Fp8>& piece, const CacheView& cache, bool value,
                                           int64_t entry, int element) {
    if constexpr (Fp8)
        piece.load(cache, value, entry, element);
    else
        piece.bits =
            __ldcg(reinterpret_cast<const uint4*>((value ? cache.values : cache.keys) + 2 * (entry * Dim + element)));
}

// A warp's running attention. As in the decode kernel, scores have heads as rows and sums have them as columns. An
// index r stands for heads 8r to 8r + 7.
template <int Dim, bool Fp8>
struct GatheredAttention {
    static constexpr int kWarps = Dim / 64;
    using Queries = uint4[kSparseHeads][Dim / 8 + 4];
    using Posted = float4[kWarps][2][32];  // [warp][r][lane]: the scores of head 8r + g for the lane's four keys

    float largest[2] = {kNoScore, kNoScore}, total[2] = {};  // of head 8r + g; `total` covers this lane's keys
    float sums[2][4][4] = {};  // [r][i]: the warp's elements 8g + 2i and the next, of heads 8r + 2t and the next

    // `entries` are those of the round's keys, of which the first `visible` count. It passes one barrier.
    __device__ __forceinline__ void attend(const CacheView& cache, const int* entries, int visible,
                                           const Queries& queries, float scale, Posted& posted) {
        const int g = lane() / 4, t = lane() % 4;
        const auto own_key = [&](int i) { return 2 * t + i % 2 + i / 2 * 8; };
        CachePiece<Dim, Fp8> keys[2][Dim / 32], values[kWarps][4];
#pragma unroll
        for (int h = 0; h < 2; ++h)
#pragma unroll
            for (int c = 0; c < Dim / 32; ++c)
                load_piece(keys[h][c], cache, false, entries[16 * warp() + 8 * h + g], 32 * c + 8 * t);
#pragma unroll
        for (int w = 0; w < kWarps; ++w)
#pragma unroll
            for (int i = 0; i < 4; ++i)
                load_piece(values[w][i], cache, true, entries[16 * w + own_key(i)], 64 * warp() + 8 * g);

        float scores[2][4] = {}, more[2][4] = {};
#pragma unroll
        for (int c = 0; c < Dim / 32; ++c) {
            const uint4 upper = queries[g][4 * c + t], lower = queries[g + 8][4 * c + t];
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const uint4 k = keys[h][c].halves();
                mma(scores[h], upper.x, lower.x, upper.y, lower.y, k.x, k.y);
                mma(more[h], upper.z, lower.z, upper.w, lower.w, k.z, k.w);
            }
        }
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const auto score = [&](int i) {
                const float sum = scores[i / 2][2 * r + i % 2] + more[i / 2][2 * r + i % 2];
                return 16 * warp() + own_key(i) < visible ? sum * scale : -INFINITY;
            };
            posted[warp()][r][lane()] = {score(0), score(1), score(2), score(3)};
        }
        __syncthreads();

        Half2 near[2][kWarps], far[2][kWarps];
#pragma unroll
        for (int r = 0; r < 2; ++r) weigh(r, posted, near[r], far[r]);
#pragma unroll
        for (int w = 0; w < kWarps; ++w) {
            TransposedValues v;
#pragma unroll
            for (int key = 0; key < 4; ++key) v.by_key[key] = values[w][key].halves();
#pragma unroll
            for (int i = 0; i < 4; ++i)
#pragma unroll
                for (int r = 0; r < 2; ++r) v.add_to(sums[r][i], i, near[r][w], far[r][w]);
        }
    }

    // Calls use(head, element, four elements of its partial result) for all that this lane has.
    template <class Use>
    __device__ __forceinline__ void for_own_results(Use use) const {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const float head_total = warp_sum<4>(total[r]);
#pragma unroll
            for (int j = 0; j < 2; ++j) {
                Merged result{.largest = of_column(largest[r], j), .total = of_column(head_total, j)};
#pragma unroll
                for (int i = 0; i < 4; i += 2) {
                    result.sum = {sums[r][i][j], sums[r][i][j + 2], sums[r][i + 1][j], sums[r][i + 1][j + 2]};
                    use(8 * r + 2 * (lane() % 4) + j, 64 * warp() + 8 * (lane() / 4) + 2 * i, result);
                }
            }
        }
    }

private:
    // From the lanes that have head g to those that have it as column 2t + j.
    static __device__ __forceinline__ float of_column(float value, int j) {
        return __shfl_sync(kWholeWarp, value, 8 * (lane() % 4) + 4 * j);
    }

    // Turns the round's scores into weights, and brings what has been summed so far to the new maximum.
    __device__ __forceinline__ void weigh(int r, const Posted& posted, Half2 (&near)[kWarps], Half2 (&far)[kWarps]) {
        float4 scores[kWarps];
        float next = largest[r];
#pragma unroll
        for (int w = 0; w < kWarps; ++w) {
            const float4 s = scores[w] = posted[w][r][lane()];
            next = fmaxf(next, fmaxf(fmaxf(s.x, s.y), fmaxf(s.z, s.w)));
        }
        next = warp_max<4>(next);
        const float keep = fast_exp2(largest[r] - next), keeps[2] = {of_column(keep, 0), of_column(keep, 1)};
        largest[r] = next, total[r] *= keep;
#pragma unroll
        for (int i = 0; i < 16; ++i) sums[r][i / 4][i % 4] *= keeps[i % 2];
#pragma unroll
        for (int w = 0; w < kWarps; ++w) {
            const float4 s = scores[w], p = {fast_exp2(s.x - next), fast_exp2(s.y - next), fast_exp2(s.z - next),
                                             fast_exp2(s.w - next)};
            total[r] += (p.x + p.y) + (p.z + p.w);
            near[w] = pack2(p.x, p.y), far[w] = pack2(p.z, p.w);
        }
    }
};

__device__ __forceinline__ int splits_of(const SparseArgs& args, const TokenInfo& token) {
    return token.slot == kNoSlot ? 0 : (args.blocks.seen(token.position) + args.split_keys - 1) / args.split_keys;
}

template <int Dim>
__device__ __forceinline__ Partial<Dim>* partials_of(const SparseArgs& args, int token, int head) {
    return reinterpret_cast<Partial<Dim>*>(args.partials) + (token * args.heads + head) * args.splits;
}

// Grid: (token, KV head and 16 of its query heads, split).
template <int Dim, bool Fp8>
__global__ void __launch_bounds__(Dim / 2, 2) sparse_attention(const __grid_constant__ SparseArgs args) {
    using Attention = GatheredAttention<Dim, Fp8>;
    constexpr int kThreads = Dim / 2, kRound = sparse_round(Dim);
    __shared__ typename Attention::Queries queries;
    __shared__ typename Attention::Posted posted[2];  // rounds alternate, so one barrier in each is enough
    release_next_kernel();
    const int token = blockIdx.x, split = blockIdx.z;
    const int group = args.heads / args.cache.kv_heads, blocks_per_group = (group + kSparseHeads - 1) / kSparseHeads;
    const int kv_head = blockIdx.y / blocks_per_group, skipped = blockIdx.y % blocks_per_group * kSparseHeads;
    const int first_head = kv_head * group + skipped, heads = min(kSparseHeads, group - skipped);
    const TokenInfo info = args.tokens[token];
    const int splits = splits_of(args, info), begin = split * args.split_keys;
    await_inputs();
    if (split >= splits) return;

    const auto* own_queries =
        reinterpret_cast<const uint4*>(args.queries) + (int64_t{token} * args.heads + first_head) * (Dim / 8);
    for (int i = threadIdx.x; i < kSparseHeads * Dim / 8; i += kThreads) {
        const int head = i / (Dim / 8), piece = i % (Dim / 8);
        copy_async(&queries[head][piece], own_queries + min(head, heads - 1) * (Dim / 8) + piece);
    }
    commit_copies();

    // The last round is filled up with a key that is seen, since any other may hold anything.
    int* const entries = shared_at<int>(0);
    const int count = min(args.split_keys, args.blocks.seen(info.position) - begin);
    const HeadCache cache{args.cache, args.pages + info.pages, info.slot, kv_head};
    const float* selected = args.selected + int64_t{token} * args.blocks.chosen;
#pragma unroll 4
    for (int i = threadIdx.x; i < (count + kRound - 1) / kRound * kRound; i += kThreads) {
        const int position = args.blocks.seen_position(info.position, selected, begin + min(i, count - 1));
        entries[i] = static_cast<int>(cache.entry(position, cache.pages[position / kPageTokens]));
    }
    await_copies<0>();
    __syncthreads();

    Attention attention;
#pragma unroll 1
    for (int base = 0; base < count; base += kRound)
        attention.attend(args.cache, entries + base, count - base, queries, args.scale * kLog2E,
                         posted[base / kRound % 2]);

    attention.for_own_results([&](int head, int element, Merged result) {
        if (head >= heads) return;
        if (splits == 1)
            return result.finish(args, token, first_head + head, element,
                                 args.sinks ? args.sinks[first_head + head] : 0);
        Partial<Dim>& out = partials_of<Dim>(args, token, first_head + head)[split];
        *reinterpret_cast<float4*>(out.sum + element) = result.sum;
        if (element == 0) out.largest = result.largest, out.total = result.total;
    });
}

// Grid: (elements, head, token).
template <int Dim>
__global__ void __launch_bounds__(kMergeThreads) merge_sparse_splits(const __grid_constant__ SparseArgs args) {
    release_next_kernel();
    const int token = blockIdx.z, head = blockIdx.y;
    merge_partials(args, partials_of<Dim>(args, token, head), splits_of(args, args.tokens[token]), token, head);
}

}  // namespace

void launch_sparse_attention(const Stream& stream, const SparseArgs& args, int tokens) {
    const dim3 grid(tokens, args.cache.kv_heads * blocks_for(args.heads / args.cache.kv_heads, kSparseHeads),
                    args.splits);
    with_cache_type(args.cache, [&](auto dim, auto fp8) {
        if constexpr (constexpr int kDim = decltype(dim)::value; kDim <= kMaxSparseDim) {
            launch<sparse_attention<kDim, decltype(fp8)::value>>(stream, grid, kDim / 2, args.split_keys * sizeof(int),
                                                                 args);
            if (args.splits > 1)
                launch<merge_sparse_splits<kDim>>(stream, dim3(kDim / kMergeElements, args.heads, tokens),
                                                  kMergeThreads, 0, args);
        }
    });
}

}  // namespace kerf::cuda
