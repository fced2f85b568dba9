// Attention for one new token per sequence, with the norms, the rotation and the cache append as its prologue.
//
// A block serves up to eight query heads of one KV head, so the cache is read once, straight into tensor-core operands.
// The context is cut into splits according to its length on the device, so one captured launch serves every length.
// A second kernel merges the splits, in a fixed order.
#include "ggml/cuda/attention/partial.cuh"

namespace kerf::cuda {
namespace {

constexpr int kKeys = 16;  // that a warp takes at once

// As many as leave half of the registers to the next kernel.
constexpr int warps_for(int dim) { return dim > 64 ? 4 : 8; }

// The warps that share a head form a team, and take the same keys. In a round every team takes some.
constexpr int teams_for(int dim) { return warps_for(dim) / parts_of(dim); }

// Adds to each lane's `scores` those of the other warp of its team. Rounds alternate between two buffers, so one
// barrier is enough: a warp comes back to a buffer only after the barrier that the other reaches once it has read it.
__device__ __forceinline__ void add_other_part(float (&scores)[4], int round) {
    static_assert(warps_for(kMaxHeadDim) == 4 && parts_of(kMaxHeadDim) == 2);
    __shared__ float4 posted[2][4][32];
    posted[round % 2][warp()][lane()] = {scores[0], scores[1], scores[2], scores[3]};
    __syncthreads();
    const float4 other = posted[round % 2][warp() ^ 1][lane()];
    scores[0] += other.x, scores[1] += other.y, scores[2] += other.z, scores[3] += other.w;
}

// How the keys that a token sees are dealt to splits.
struct Context {
    int first, last, start;  // `start` is `first`, rounded down to a warp's keys
    int split_keys, splits;

    __device__ __forceinline__ Context(const AttentionArgs& args, const TokenInfo& token, unsigned most_splits,
                                       unsigned round)
        : first(args.window ? max(0, token.position + 1 - args.window) : min(args.first_key, token.position)),
          last(token.position + (args.sees_run ? token.later : 0)),
          start(first / kKeys * kKeys) {
        const unsigned rounds = (last - start) / round + 1, each = (rounds + most_splits - 1) / most_splits;
        split_keys = each * round;
        splits = (rounds + each - 1) / each;
    }
};

// A warp's running attention of eight heads. Scores are computed with heads as rows, which leaves the probabilities
// where the second product, with heads as columns, wants them.
template <int Dim, bool Fp8>
struct WarpAttention {
    static constexpr int kParts = parts_of(Dim), kSpan = Dim / kParts;

    float largest = kNoScore, total = 0;  // of head g; `total` covers this lane's keys
    float sums[kSpan / 64][4][4] = {};    // [c][i]: the part's elements 64c + 8g + 2i and the next, of heads 2t, 2t + 1

    // The first element of this warp's part.
    static __device__ __forceinline__ int part() { return threadIdx.x / 32 % kParts * kSpan; }

    // Keys [base, base + 16), of which [first, last] are visible. The others may hold anything, so a visible one is
    // read in their place.
    __device__ __forceinline__ void attend(const HeadCache& cache, const uint4* query, float scale, int base, int first,
                                           int last) {
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, round = base / (teams_for(Dim) * kKeys);
        if (kParts > 1 && base > last) base -= kKeys, first = last + 1;  // it has come for the barrier alone
        const int64_t entry = cache.entry(base);
        const auto visible = [&](int key) { return base + key >= first && base + key <= last; };
        const auto own_key = [&](int i) { return 2 * t + i % 2 + i / 2 * 8; };
        const auto entry_of = [&](int key) { return entry + min(max(key, first - base), last - base); };
        CachePiece<Dim, Fp8> keys[2][kSpan / 32], values[4][kSpan / 64];
#pragma unroll
        for (int h = 0; h < 2; ++h)
#pragma unroll
            for (int c = 0; c < kSpan / 32; ++c)
                keys[h][c].load(cache.view, false, entry_of(8 * h + g), part() + 32 * c + 8 * t);
#pragma unroll
        for (int i = 0; i < 4; ++i)
#pragma unroll
            for (int c = 0; c < kSpan / 64; ++c)
                values[i][c].load(cache.view, true, entry_of(own_key(i)), part() + 64 * c + 8 * g);

        float scores[2][4] = {}, more[2][4] = {};  // four chains of products
#pragma unroll
        for (int c = 0; c < kSpan / 32; ++c) {
            const uint4 q = query[part() / 8 + 4 * c + t];
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const uint4 k = keys[h][c].halves();
                mma(scores[h], q.x, 0, q.y, 0, k.x, k.y);
                mma(more[h], q.z, 0, q.w, 0, k.z, k.w);
            }
        }
        float p[4], next = largest;
#pragma unroll
        for (int i = 0; i < 4; ++i) p[i] = scores[i / 2][i % 2] + more[i / 2][i % 2];
        if constexpr (kParts > 1) add_other_part(p, round);
#pragma unroll
        for (int i = 0; i < 4; ++i) next = fmaxf(next, p[i] = visible(own_key(i)) ? p[i] * scale : -INFINITY);
        next = warp_max<4>(next);
        const bool fresh = largest == kNoScore;
        const float keep = exp2f(largest - next);
        largest = next, total *= keep;
#pragma unroll
        for (int i = 0; i < 4; ++i) total += p[i] = exp2f(p[i] - next);

        if (__any_sync(kWholeWarp, keep != 1 && !fresh)) {
            const float keeps[2] = {__shfl_sync(kWholeWarp, keep, 8 * t), __shfl_sync(kWholeWarp, keep, 8 * t + 4)};
#pragma unroll
            for (int i = 0; i < kSpan / 4; ++i) sums[i / 16][i / 4 % 4][i % 4] *= keeps[i % 2];
        }
        const Half2 near = pack2(p[0], p[1]), far = pack2(p[2], p[3]);
#pragma unroll
        for (int c = 0; c < kSpan / 64; ++c) {
            TransposedValues v;
#pragma unroll
            for (int key = 0; key < 4; ++key) v.by_key[key] = values[key][c].halves();
#pragma unroll
            for (int i = 0; i < 4; ++i) v.add_to(sums[c][i], i, near, far);
        }
    }

    __device__ __forceinline__ void store(Partial<Dim> (&heads)[kDecodeHeads]) const {
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        const float head_total = warp_sum<4>(total);
        if (t == 0 && part() == 0) heads[g].largest = largest, heads[g].total = head_total;
#pragma unroll
        for (int c = 0; c < kSpan / 64; ++c)
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const auto &a = sums[c][j / 2 * 2], &b = sums[c][j / 2 * 2 + 1];
                *reinterpret_cast<float4*>(&heads[2 * t + j % 2].sum[part() + 64 * c + 8 * g + j / 2 * 4]) = {
                    a[j % 2], a[j % 2 + 2], b[j % 2], b[j % 2 + 2]};
            }
    }
};

template <int Dim>
__device__ __forceinline__ Partial<Dim>* partials_of(float* partials, const AttentionArgs& args, int token, int head,
                                                     int splits) {
    return reinterpret_cast<Partial<Dim>*>(partials) + (token * args.heads + head) * splits;
}

// Grid: (split, KV head and eight of its query heads, token).
template <int Dim, bool Fp8>
__global__ void __launch_bounds__(32 * warps_for(Dim), 2)
    decode_attention(const __grid_constant__ AttentionArgs args, float* partials) {
    constexpr int kWarps = warps_for(Dim), kRound = teams_for(Dim) * kKeys, kRoundsAhead = 1;
    __shared__ uint4 queries[kDecodeHeads][Dim / 8 + 4];
    __shared__ union {  // the one before the barrier that follows the prologue, the other after it
        HeadFactors<Dim> factors;
        Partial<Dim> by_team[teams_for(Dim)][kDecodeHeads];
    } reused;
    auto& factors = reused.factors;
    auto& by_team = reused.by_team;
    __shared__ float sinks[kDecodeHeads];
    release_next_kernel();
    const int token = blockIdx.z, split = blockIdx.x, team = threadIdx.x / 32 / parts_of(Dim);
    const int group = args.heads / args.cache.kv_heads, blocks_per_group = (group + kDecodeHeads - 1) / kDecodeHeads;
    const int kv_head = blockIdx.y / blocks_per_group, skipped = blockIdx.y % blocks_per_group * kDecodeHeads;
    const int first_head = kv_head * group + skipped, heads = min(kDecodeHeads, group - skipped);
    const TokenInfo info = args.tokens[token];

    // The queries, and then the key and the value, which the last split appends.
    constexpr int kEach = (kDecodeHeads + 2 + kWarps - 1) / kWarps;
    const auto kind_of = [&](int i) {
        return i < heads ? HeadKind::query : i == heads ? HeadKind::key : HeadKind::value;
    };
    WarpHead<Dim> own[kEach];
    const auto load_heads = [&] {
#pragma unroll
        for (int j = 0; j < kEach; ++j)
            if (const int i = warp() + j * kWarps; i < heads + (args.k ? 2 : 0))
                own[j].load(args, token, kind_of(i), i < heads ? first_head + i : kv_head);
    };
    if (!kMayStartEarly) load_heads();

    const HeadCache cache{args.cache, args.pages + info.pages, info.slot, kv_head};
    const Context context(args, info, gridDim.x, kRound);
    if (split >= context.splits || info.slot == kNoSlot) return leave_idle();

    // Loads go straight to registers, so it is prefetching that keeps the memory busy while a warp computes.
    const int begin = context.start + split * context.split_keys,
              end = min(begin + context.split_keys, context.last + 1);
    const auto prefetch_keys = [&](int base) {
        constexpr int kBytes = Dim * (Fp8 ? 1 : 2);
        if (base >= end || WarpAttention<Dim, Fp8>::part() != 0) return;
        const int64_t entry = cache.entry(base);
        prefetch_range(args.cache.keys + entry * kBytes, kKeys * kBytes);
        prefetch_range(args.cache.values + entry * kBytes, kKeys * kBytes);
        if (Fp8 && lane() < 2) prefetch(args.cache.scales + 2 * entry + lane() * kKeys);
    };
    for (int round = 0; round < kRoundsAhead; ++round) prefetch_keys(begin + round * kRound + team * kKeys);
    if (threadIdx.x < heads) sinks[threadIdx.x] = args.sinks ? args.sinks[first_head + threadIdx.x] : 0;
    const int64_t new_entry = cache.entry(info.position);
    factors.fill(args, info);
    await_inputs();

    if (kMayStartEarly) load_heads();
    const int items = heads + (args.k && split == context.splits - 1 ? 2 : 0);
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
        const int i = warp() + j * kWarps;
        if (i >= items) break;
        own[j].prepare(args, factors, kind_of(i));
        i < heads ? own[j].store_f16(queries[i]) : own[j].template store<Fp8>(args.cache, i > heads, new_entry);
    }
    __syncthreads();

    WarpAttention<Dim, Fp8> attention;
    const uint4* query = queries[min(lane() / 4, heads - 1)];
    const int own_end = parts_of(Dim) > 1 ? end + team * kKeys : end;  // so that all teams take every round
    for (int base = begin + team * kKeys; base < own_end; base += kRound) {
        prefetch_keys(base + kRoundsAhead * kRound);
        attention.attend(cache, query, args.scale * kLog2E, base, context.first, context.last);
    }
    attention.store(by_team[team]);
    __syncthreads();

    for (int item = threadIdx.x; item < heads * Dim / 4; item += 32 * kWarps) {
        const int head = item / (Dim / 4), element = item % (Dim / 4) * 4;
        Merged merged;
#pragma unroll
        for (const auto& partial : by_team) merged.largest = fmaxf(merged.largest, partial[head].largest);
#pragma unroll
        for (const auto& partial : by_team)
            merged.add_smaller(*reinterpret_cast<const float4*>(partial[head].sum + element), partial[head].largest,
                               partial[head].total);
        if (context.splits == 1) {
            merged.finish(args, token, first_head + head, element, sinks[head]);
        } else {
            Partial<Dim>& out = partials_of<Dim>(partials, args, token, first_head + head, gridDim.x)[split];
            *reinterpret_cast<float4*>(out.sum + element) = merged.sum;
            if (element == 0) out.largest = merged.largest, out.total = merged.total;
        }
    }
}

// Grid: (elements, head, token).
template <int Dim>
__global__ void __launch_bounds__(kMergeThreads)
    merge_splits(const __grid_constant__ AttentionArgs args, float* partials, int most_splits) {
    release_next_kernel();
    const int token = blockIdx.z, head = blockIdx.y;
    const int splits = Context(args, args.tokens[token], most_splits, teams_for(Dim) * kKeys).splits;
    merge_partials(args, partials_of<Dim>(partials, args, token, head, most_splits), splits, token, head);
}

}  // namespace

void launch_decode_attention(const Stream& stream, const AttentionArgs& args, int tokens, int splits, float* partials) {
    const dim3 grid(splits, args.cache.kv_heads * blocks_for(args.heads / args.cache.kv_heads, kDecodeHeads), tokens);
    with_cache_type(args.cache, [&](auto dim, auto fp8) {
        launch<decode_attention<dim(), fp8()>>(stream, grid, 32 * warps_for(dim()), 0, args, partials);
        if (splits > 1)
            launch<merge_splits<dim()>>(stream, dim3(dim() / kMergeElements, args.heads, tokens), kMergeThreads, 0,
                                        args, partials, splits);
    });
}

}  // namespace kerf::cuda
