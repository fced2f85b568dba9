// Attention for one new token per sequence, with the norms, the rotation and the cache append as its prologue.
//
// A block serves up to eight query heads of one KV head, so the cache is read once, straight into tensor-core operands.
// The context is cut into splits according to its length on the device, so one captured launch serves every length.
// The last block to finish merges the splits, in a fixed order.
#include "ggml/cuda/kv_cache.cuh"

namespace kerf::cuda {
namespace {

constexpr int kWarps = 4, kThreads = 32 * kWarps;
constexpr int kKeys = 16;  // that a warp takes at once

// A softmax-weighted sum that is not yet divided. Scores are in base 2.
template <int Dim>
struct alignas(16) Partial {
    float sum[Dim];
    float largest, total;
};

// A warp's running attention of eight heads. Scores are computed with heads as rows, which leaves the probabilities
// where the second product, with heads as columns, wants them.
template <int Dim, bool Fp8>
struct WarpAttention {
    float largest = kNoScore, total = 0;  // of head g; `total` covers this lane's keys
    float sums[Dim / 64][4][4] = {};      // [c][i]: elements 64c + 8g + 2i and the next, of heads 2t and 2t + 1

    // Keys [base, base + 16), of which [first, last] are visible. The others may hold anything, and are not read.
    __device__ __forceinline__ void attend(const HeadCache& cache, const uint4* query, float scale, int base, int first,
                                           int last) {
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        const int64_t entry = cache.entry(base);
        const auto visible = [&](int key) { return base + key >= first && base + key <= last; };
        const auto own_key = [&](int i) { return 2 * t + i % 2 + i / 2 * 8; };
        CachePiece<Dim, Fp8> keys[2][Dim / 32], values[4][Dim / 64];
#pragma unroll
        for (int h = 0; h < 2; ++h)
#pragma unroll
            for (int c = 0; c < Dim / 32; ++c)
                if (visible(8 * h + g)) keys[h][c].load(cache.view, false, entry + 8 * h + g, 32 * c + 8 * t);
#pragma unroll
        for (int i = 0; i < 4; ++i)
#pragma unroll
            for (int c = 0; c < Dim / 64; ++c)
                if (visible(own_key(i))) values[i][c].load(cache.view, true, entry + own_key(i), 64 * c + 8 * g);

        float scores[2][4] = {};
#pragma unroll
        for (int c = 0; c < Dim / 32; ++c) {
            const uint4 q = query[4 * c + t];
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const uint4 k = keys[h][c].halves();
                mma(scores[h], q.x, 0, q.y, 0, k.x, k.y);
                mma(scores[h], q.z, 0, q.w, 0, k.z, k.w);
            }
        }
        float p[4], next = largest;
#pragma unroll
        for (int i = 0; i < 4; ++i)
            next = fmaxf(next, p[i] = visible(own_key(i)) ? scores[i / 2][i % 2] * scale : -INFINITY);
        next = warp_max<4>(next);
        const float keep = exp2f(largest - next);
        largest = next, total *= keep;
#pragma unroll
        for (int i = 0; i < 4; ++i) total += p[i] = exp2f(p[i] - next);

        const float keeps[2] = {__shfl_sync(kWholeWarp, keep, 8 * t), __shfl_sync(kWholeWarp, keep, 8 * t + 4)};
        const Half2 near = pack2(p[0], p[1]), far = pack2(p[2], p[3]);
#pragma unroll
        for (int c = 0; c < Dim / 64; ++c) {
            Half2 v[4][4];  // [key][pair of elements]
#pragma unroll
            for (int key = 0; key < 4; ++key) {
                const uint4 piece = values[key][c].halves();
                v[key][0] = piece.x, v[key][1] = piece.y, v[key][2] = piece.z, v[key][3] = piece.w;
            }
#pragma unroll
            for (int i = 0; i < 4; ++i) {
#pragma unroll
                for (int j = 0; j < 4; ++j) sums[c][i][j] *= keeps[j % 2];
                mma(sums[c][i], permute(v[0][i], v[1][i], 0x5410), permute(v[0][i], v[1][i], 0x7632),
                    permute(v[2][i], v[3][i], 0x5410), permute(v[2][i], v[3][i], 0x7632), near, far);
            }
        }
    }

    __device__ __forceinline__ void store(Partial<Dim> (&heads)[kDecodeHeads]) const {
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        const float head_total = warp_sum<4>(total);
        if (t == 0) heads[g].largest = largest, heads[g].total = head_total;
#pragma unroll
        for (int c = 0; c < Dim / 64; ++c)
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const auto &a = sums[c][j / 2 * 2], &b = sums[c][j / 2 * 2 + 1];
                *reinterpret_cast<float4*>(&heads[2 * t + j % 2].sum[64 * c + 8 * g + j / 2 * 4]) = {
                    a[j % 2], a[j % 2 + 2], b[j % 2], b[j % 2 + 2]};
            }
    }
};

// Four elements of the merge of several partials.
struct Merged {
    float4 sum = {};
    float largest = kNoScore, total = 0;

    __device__ __forceinline__ void add(float4 other, float other_largest, float other_total) {
        const float next = fmaxf(largest, other_largest), a = exp2f(largest - next), b = exp2f(other_largest - next);
        sum = {sum.x * a + other.x * b, sum.y * a + other.y * b, sum.z * a + other.z * b, sum.w * a + other.w * b};
        largest = next, total = total * a + other_total * b;
    }

    // The sink joins here, once, however many splits there were.
    __device__ __forceinline__ void finish(const AttentionArgs& args, int token, int head, int element) {
        if (args.sinks) add({}, args.sinks[head] * kLog2E, 1);
        const float values[4] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (element + i < args.head_dim)
                args.out[(token * args.heads + head) * args.head_dim + element + i] = values[i] / total;
    }
};

// Grid: (split, KV head and eight of its query heads, token).
template <int Dim, bool Fp8>
__global__ void __launch_bounds__(kThreads)
    decode_attention(const __grid_constant__ AttentionArgs args, const SplitBuffers buffers) {
    __shared__ uint4 queries[kDecodeHeads][Dim / 8 + 4];
    __shared__ Partial<Dim> by_warp[kWarps][kDecodeHeads];
    __shared__ bool finished_last;
    release_next_kernel();
    const int warp = threadIdx.x / 32, token = blockIdx.z, split = blockIdx.x;
    const int group = args.heads / args.cache.kv_heads, blocks_per_group = blocks_for(group, kDecodeHeads);
    const int kv_head = blockIdx.y / blocks_per_group, skipped = blockIdx.y % blocks_per_group * kDecodeHeads;
    const int first_head = kv_head * group + skipped, heads = min(kDecodeHeads, group - skipped);
    const TokenInfo info = args.tokens[token];
    const HeadCache cache{args.cache, args.pages + info.pages, info.slot, kv_head};

    const int last = info.position, first = args.window ? max(0, last + 1 - args.window) : 0,
              start = first / kKeys * kKeys;
    constexpr int kRound = kWarps * kKeys;
    const int split_keys = blocks_for(blocks_for(last + 1 - start, gridDim.x), kRound) * kRound;
    const int splits = blocks_for(last + 1 - start, split_keys);
    const int begin = start + split * split_keys, end = min(begin + split_keys, last + 1);
    if (const int key = begin + threadIdx.x / 2;
        key < end) {  // the first round's entries, while the inputs are awaited
        constexpr int kBytes = Dim * (Fp8 ? 1 : 2);
        const uint8_t* entry = (threadIdx.x % 2 ? args.cache.values : args.cache.keys) + cache.entry(key) * kBytes;
        for (int at = 0; at < kBytes; at += 64) prefetch(entry + at);
        for (const float* small : {args.q_norm.gain, args.k_norm.gain})
            if (small && 8 * threadIdx.x < args.head_dim) prefetch(small + 8 * threadIdx.x);
    }
    await_inputs();
    if (split >= splits) return;

    // The last split holds the new token, and appends it.
    for (int i = warp; i < heads + (split == splits - 1 ? 2 : 0); i += kWarps)
        prepare_head<Dim>(args, token,
                          i < heads ? first_head + i : args.heads + (i - heads) * args.cache.kv_heads + kv_head,
                          queries[i % kDecodeHeads]);
    __syncthreads();

    WarpAttention<Dim, Fp8> attention;
    const uint4* query = queries[min(threadIdx.x % 32 / 4, heads - 1)];
    for (int base = begin + warp * kKeys; base < end; base += kRound)
        attention.attend(cache, query, args.scale * kLog2E, base, first, last);
    attention.store(by_warp[warp]);
    __syncthreads();

    const auto partials_of = [&](int head) {
        return reinterpret_cast<Partial<Dim>*>(buffers.partials) +
               (token * args.heads + first_head + head) * kMaxSplits;
    };
    for (int item = threadIdx.x; item < heads * Dim / 4; item += kThreads) {
        const int head = item / (Dim / 4), element = item % (Dim / 4) * 4;
        Merged merged;
#pragma unroll
        for (int w = 0; w < kWarps; ++w) {
            const Partial<Dim>& partial = by_warp[w][head];
            merged.add(*reinterpret_cast<const float4*>(partial.sum + element), partial.largest, partial.total);
        }
        if (splits == 1) {
            merged.finish(args, token, first_head + head, element);
        } else {
            Partial<Dim>& out = partials_of(head)[split];
            *reinterpret_cast<float4*>(out.sum + element) = merged.sum;
            if (element == 0) out.largest = merged.largest, out.total = merged.total;
        }
    }
    if (splits == 1) return;

    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        auto* counter = reinterpret_cast<unsigned*>(buffers.counters) + token * args.heads + first_head;
        finished_last = atomicInc(counter, splits - 1) == splits - 1;
        __threadfence();
    }
    __syncthreads();
    for (int item = threadIdx.x; finished_last && item < heads * Dim / 4; item += kThreads) {
        const int head = item / (Dim / 4), element = item % (Dim / 4) * 4;
        Merged merged;
        constexpr int kBatch = 16;  // loads in flight
        for (int first_split = 0; first_split < splits; first_split += kBatch) {
            float4 sums[kBatch];
            float2 weights[kBatch];
#pragma unroll
            for (int i = 0; i < kBatch; ++i) {
                const Partial<Dim>& partial = partials_of(head)[min(first_split + i, splits - 1)];
                sums[i] = __ldcg(reinterpret_cast<const float4*>(partial.sum + element));
                weights[i] = __ldcg(reinterpret_cast<const float2*>(&partial.largest));
            }
#pragma unroll
            for (int i = 0; i < kBatch; ++i)
                if (first_split + i < splits) merged.add(sums[i], weights[i].x, weights[i].y);
        }
        merged.finish(args, token, first_head + head, element);
    }
}

}  // namespace

void launch_decode_attention(const Stream& stream, const AttentionArgs& args, int tokens, int splits,
                             const SplitBuffers& buffers) {
    const dim3 grid(splits, args.cache.kv_heads * blocks_for(args.heads / args.cache.kv_heads, kDecodeHeads), tokens);
    with_cache_type(args.cache, [&](auto dim, auto fp8) {
        launch<decode_attention<dim(), fp8()>>(stream, grid, kThreads, 0, args, buffers);
    });
}

}  // namespace kerf::cuda
