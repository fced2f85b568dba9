// Causal attention for many tokens of one sequence, in the manner of FlashAttention: scores never leave the registers.
// A block's rows are (token, query head) pairs of one KV head, so any ratio of heads fills the tensor cores.
#include "ggml/cuda/attention/kv_cache.cuh"

namespace kerf::cuda {
namespace {

constexpr int kWarps = 4, kThreads = 32 * kWarps;
constexpr int kAppendThreads = 256;

// Prepares the queries, and appends the keys and values. A block per token, and a warp per head.
template <int Dim, bool Fp8>
__global__ void __launch_bounds__(kAppendThreads)
    append(const __grid_constant__ AttentionArgs args, uint16_t* queries) {
    __shared__ HeadFactors<Dim> factors;
    release_next_kernel();
    const TokenInfo info = args.tokens[blockIdx.x];
    factors.fill(args, info);
    await_inputs();
    const int kv_heads = args.cache.kv_heads;
    for (int i = warp(); i < args.heads + 2 * kv_heads; i += kAppendThreads / 32) {
        const int past = i - args.heads, index = past < 0 ? i : past % kv_heads;
        const HeadKind kind = past < 0 ? HeadKind::query : past < kv_heads ? HeadKind::key : HeadKind::value;
        WarpHead<Dim> head;
        head.load(args, blockIdx.x, kind, index);
        head.prepare(args, factors, kind);
        if (kind == HeadKind::query) {
            head.store_f16(queries + (int64_t{blockIdx.x} * args.heads + index) * Dim);
        } else {
            const HeadCache cache{args.cache, args.pages + info.pages, info.slot, index};
            head.template store<Fp8>(args.cache, kind == HeadKind::value, cache.entry(info.position));
        }
    }
}

// Four 8 x 8 matrices of f16, whose rows the lanes point at.
template <bool Transposed>
__device__ __forceinline__ uint4 load_matrices(const uint4* row) {
    uint4 m;
    if (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(row))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(row))
                     : "memory");
    }
    return m;
}

template <int Dim>
struct Tiles {
    static constexpr int kKeys = Dim > 128 ? 32 : 64;  // keeps a block within a consumer card's shared memory
    static constexpr int kRows = 16 * kWarps / parts_of(Dim), kPieces = Dim / 8;
    using Row = uint4[kPieces + 1];  // the padding puts eight neighbouring rows in different banks
    Row queries[kRows], keys[kKeys], values[kKeys];
};
static_assert(sizeof(Tiles<kMaxHeadDim>) <= 99 * 1024);

// Keys or values [base, base + kKeys). Those outside [first, last] may hold anything, and become zeros.
template <int Dim, bool Fp8>
__device__ __forceinline__ void load_tile(const HeadCache& cache, bool value, int base, int first, int last,
                                          typename Tiles<Dim>::Row* tile) {
    constexpr int kPieces = Tiles<Dim>::kPieces, kRowsAtOnce = kThreads / kPieces,
                  kCount = Tiles<Dim>::kKeys / kRowsAtOnce;
    const int64_t entry = cache.entry(base);
    const int piece = threadIdx.x % kPieces;
    CachePiece<Dim, Fp8> stored[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
        const int row = threadIdx.x / kPieces + i * kRowsAtOnce;
        const bool present = base + row >= first && base + row <= last;
        if (!Fp8)
            copy_async(&tile[row][piece],
                       (value ? cache.view.values : cache.view.keys) + ((entry + row) * kPieces + piece) * 16, present);
        if (Fp8 && present) stored[i].load(cache.view, value, entry + row, 8 * piece);
    }
#pragma unroll
    for (int i = 0; Fp8 && i < kCount; ++i) tile[threadIdx.x / kPieces + i * kRowsAtOnce][piece] = stored[i].halves();
    commit_copies();
}

// Grid: (KV head, rows), with the last rows first because they have the most keys. Warps that share a
// head each compute all of their rows' scores, and the sums of their own part.
template <int Dim, bool Fp8>
__global__ void __launch_bounds__(kThreads)
    prefill_attention(const __grid_constant__ AttentionArgs args, int tokens, const uint16_t* queries) {
    constexpr int kKeys = Tiles<Dim>::kKeys, kPieces = Tiles<Dim>::kPieces, kRows = Tiles<Dim>::kRows;
    constexpr int kParts = parts_of(Dim), kSpan = Dim / kParts;
    extern __shared__ uint4 shared[];
    auto& tiles = *reinterpret_cast<Tiles<Dim>*>(shared);
    begin_kernel();
    const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const int own_row = threadIdx.x / 32 / kParts * 16, own_piece = threadIdx.x / 32 % kParts * (kSpan / 8);
    const int kv_heads = args.cache.kv_heads, group = args.heads / kv_heads, kv_head = blockIdx.x % kv_heads,
              last_row = tokens * group - 1;
    const int first_row = (gridDim.x - 1 - blockIdx.x) / kv_heads * kRows;
    const TokenInfo info = args.tokens[0];
    const HeadCache cache{args.cache, args.pages + info.pages, info.slot, kv_head};
    const auto position_of = [&](int row) { return info.position + min(first_row + row, last_row) / group; };
    const auto head_of = [&](int row) { return kv_head * group + min(first_row + row, last_row) % group; };
    const auto index_of = [&](int row) {
        return static_cast<int64_t>(position_of(row) - info.position) * args.heads + head_of(row);
    };
    const int window = args.window ? args.window : INT32_MAX;
    const auto horizon_of = [&](int row) { return args.unmasked ? info.position + tokens - 1 : position_of(row); };
    const int first = max(0, horizon_of(0) + 1 - window), last = horizon_of(kRows - 1);

    for (int i = threadIdx.x; i < kRows * kPieces; i += kThreads)
        copy_async(&tiles.queries[i / kPieces][i % kPieces], queries + index_of(i / kPieces) * Dim + i % kPieces * 8);
    load_tile<Dim, Fp8>(cache, false, first / kKeys * kKeys, first, last, tiles.keys);

    const int positions[2] = {horizon_of(own_row + g), horizon_of(own_row + g + 8)};
    const float scale = args.scale * kLog2E;
    float sums[kSpan / 8][4] = {}, largest[2] = {kNoScore, kNoScore}, totals[2] = {};
    for (int base = first / kKeys * kKeys; base <= last; base += kKeys) {
        await_copies<0>();
        __syncthreads();
        load_tile<Dim, Fp8>(cache, true, base, first, last, tiles.values);  // arrives while the scores are computed

        float scores[kKeys / 8][4] = {};
#pragma unroll
        for (int c = 0; c < kPieces; c += 4) {
            const uint4* query = &tiles.queries[own_row + lane % 16][c + lane / 16];
            const uint4 a = load_matrices<false>(query), b = load_matrices<false>(query + 2);
#pragma unroll
            for (int n = 0; n < kKeys / 8; ++n) {
                const uint4 k = load_matrices<false>(&tiles.keys[8 * n + lane % 8][c + lane / 8]);
                mma(scores[n], a.x, a.y, a.z, a.w, k.x, k.y);
                mma(scores[n], b.x, b.y, b.z, b.w, k.z, k.w);
            }
        }
        await_copies<0>();
        __syncthreads();
        if (base + kKeys <= last) load_tile<Dim, Fp8>(cache, false, base + kKeys, first, last, tiles.keys);

#pragma unroll
        for (int r = 0; r < 2; ++r) {
            float next = largest[r];
#pragma unroll
            for (int i = 0; i < kKeys / 4; ++i) {
                float& score = scores[i / 2][2 * r + i % 2];
                const unsigned distance = positions[r] - (base + i / 2 * 8 + 2 * t + i % 2);  // huge for later keys
                next = fmaxf(next, score = distance < window ? score * scale : -INFINITY);
            }
            next = warp_max<4>(next);
            const float keep = exp2f(largest[r] - next);
            largest[r] = next, totals[r] *= keep;
#pragma unroll
            for (int i = 0; i < kKeys / 4; ++i) {
                float& score = scores[i / 2][2 * r + i % 2];
                totals[r] += score = exp2f(score - next);
            }
#pragma unroll
            for (int n = 0; n < kSpan / 8; ++n) sums[n][2 * r] *= keep, sums[n][2 * r + 1] *= keep;
        }
#pragma unroll
        for (int k = 0; k < kKeys / 16; ++k) {
            const auto &low = scores[2 * k], &high = scores[2 * k + 1];
            const uint4 p = {pack2(low[0], low[1]), pack2(low[2], low[3]), pack2(high[0], high[1]),
                             pack2(high[2], high[3])};
#pragma unroll
            for (int n = 0; n < kSpan / 8; n += 2) {
                const uint4 v = load_matrices<true>(&tiles.values[16 * k + lane % 16][own_piece + n + lane / 16]);
                mma(sums[n], p.x, p.y, p.z, p.w, v.x, v.y);
                mma(sums[n + 1], p.x, p.y, p.z, p.w, v.z, v.w);
            }
        }
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
        const int row = own_row + g + 8 * r;
        const float sink = args.sinks ? exp2f(args.sinks[head_of(row)] * kLog2E - largest[r]) : 0;
        const float inverse = 1 / (warp_sum<4>(totals[r]) + sink);
        float* out = args.out + index_of(row) * args.head_dim;
#pragma unroll
        for (int i = 0; i < kSpan / 4; ++i)
            if (const int element = (own_piece + i / 2) * 8 + 2 * t + i % 2;
                first_row + row <= last_row && element < args.head_dim)
                out[element] = sums[i / 2][2 * r + i % 2] * inverse;
    }
}

// A block per entry. Grid: (position, KV head).
__global__ void copy_cache(const __grid_constant__ CacheView from, const __grid_constant__ CacheView to, int slot,
                           int first) {
    begin_kernel();
    const int position = first + blockIdx.x, head = blockIdx.y, pieces = from.padded_dim / (from.scales ? 16 : 8);
    const int64_t source = HeadCache{from, nullptr, slot, head}.entry(position),
                  target = HeadCache{to, nullptr, slot, head}.entry(position);
    if (threadIdx.x < pieces) {
        reinterpret_cast<uint4*>(to.keys)[target * pieces + threadIdx.x] =
            reinterpret_cast<const uint4*>(from.keys)[source * pieces + threadIdx.x];
        reinterpret_cast<uint4*>(to.values)[target * pieces + threadIdx.x] =
            reinterpret_cast<const uint4*>(from.values)[source * pieces + threadIdx.x];
    }
    if (from.scales && threadIdx.x < 2) to.scales[2 * target + threadIdx.x] = from.scales[2 * source + threadIdx.x];
}

}  // namespace

void launch_prefill_attention(const Stream& stream, const AttentionArgs& args, int tokens, uint16_t* queries) {
    const int kv_heads = args.cache.kv_heads;
    with_cache_type(args.cache, [&](auto dim, auto fp8) {
        const int row_blocks = blocks_for(int64_t{tokens} * (args.heads / kv_heads), Tiles<dim()>::kRows);
        launch<append<dim(), fp8()>>(stream, tokens, kAppendThreads, 0, args, queries);
        launch<prefill_attention<dim(), fp8()>>(stream, row_blocks * kv_heads, kThreads, sizeof(Tiles<dim()>), args,
                                                tokens, queries);
    });
}

void launch_copy_cache(const Stream& stream, const CacheView& from, const CacheView& to, int slot, int first,
                       int count) {
    launch<copy_cache>(stream, dim3(count, from.kv_heads), 32 * parts_of(from.padded_dim), 0, from, to, slot, first);
}

}  // namespace kerf::cuda
