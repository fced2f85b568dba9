// Causal attention for any runs, in the manner of FlashAttention: scores never leave the registers. Each block does one
// entry of the schedule (schedule.h). Its rows are (token, query head) pairs of one KV head, so any ratio of heads
// fills the tensor cores. A second kernel merges the query tiles whose keys were cut into pieces, in a fixed order.
#include "ggml/cuda/attention/partial.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 32 * kAttentionWarps;
constexpr int kMergersPerPiece = 4;

template <int Dim, bool Fp8>
struct SharedTiles {
    static constexpr int kKeys = tile_keys(Dim), kStoredPieces = Dim / (Fp8 ? 16 : 8);
    using Row = uint4[Dim / 8 + 1];  // the padding puts eight neighbouring rows in different banks

    Row tiles[Fp8 ? 1 : 2][2][kKeys];  // [pipeline stage][keys, values]

    // E4M3 arrives here instead, and is converted into the one f16 stage.
    uint4 codes[Fp8 ? 2 : 1][2][Fp8 ? kKeys * kStoredPieces : 1];
    Half2 scales[2][kKeys];

    float4 scores[parts_of(Dim) > 1 ? kThreads : 1][kKeys / 8];  // that warps which share a head exchange
};
static_assert(sizeof(SharedTiles<kMaxHeadDim, true>) <= 99 * 1024);

// Brings a run's keys and values to shared memory. Those outside [first, end) may hold anything, and become zeros.
template <int Dim, bool Fp8>
class KeyLoader {
public:
    using Shared = SharedTiles<Dim, Fp8>;
    static constexpr int kKeys = Shared::kKeys, kPieces = Shared::kStoredPieces;

    __device__ __forceinline__ KeyLoader(const PrefillArgs& args, const AttentionWork& work, const TokenInfo& run,
                                         int first)
        : args_(args),
          cache_{args.cache, args.pages + run.pages, run.slot, work.kv_head},
          first_(first),
          end_(work.end_key),
          first_fresh_(args.fresh.keys ? run.position : INT32_MAX),
          to_token_(work.first_token - run.position) {}

    // Looking up a page takes a load, so it is done a tile ahead.
    __device__ __forceinline__ void look_up(int base) { page_ = cache_.page_of(min(base, end_ - 1)); }

    __device__ __forceinline__ void load(int base, int stage) {
        const int64_t entry = cache_.entry(base, page_);
        if (base >= first_ && base + kKeys <= min(end_, first_fresh_)) {
            copy_rows(stage, [&](int row) { return Source{args_.cache, entry + row, true}; });
        } else if (base < end_) {
            copy_rows(stage, [&](int row) {
                const int position = base + row;
                if (position < first_ || position >= end_) return Source{args_.cache, 0, false};
                if (position < first_fresh_) return Source{args_.cache, entry + row, true};
                return Source{args_.fresh, fresh_entry(args_.fresh, cache_.head, position + to_token_), true};
            });
        }
        commit_copies();
        look_up(base + kKeys);
    }

    // After the stage has arrived. Returns its keys and values in f16.
    __device__ __forceinline__ const auto& tiles(int stage) const {
        Shared& shared = *shared_at<Shared>(0);
        if constexpr (Fp8) {
#pragma unroll
            for (int i = threadIdx.x; i < 2 * kKeys * Dim / 8; i += kThreads) {
                const int value = i / (kKeys * Dim / 8), row = i / (Dim / 8) % kKeys, piece = i % (Dim / 8);
                const CachePiece<Dim, true> stored{
                    reinterpret_cast<const uint2*>(shared.codes[stage][value])[row * Dim / 8 + piece],
                    static_cast<uint16_t>(shared.scales[stage][row] >> 16 * value)};
                shared.tiles[0][value][row][piece] = stored.halves();
            }
            __syncthreads();
        }
        return shared.tiles[Fp8 ? 0 : stage];
    }

private:
    struct Source {
        CacheView view;  // nvcc 12.0 fails on a choice between references to a kernel's arguments
        int64_t entry;
        bool present;
    };

    template <class Find>
    __device__ __forceinline__ void copy_rows(int stage, Find find) const {
        Shared& shared = *shared_at<Shared>(0);
        const int piece = threadIdx.x % kPieces;
#pragma unroll
        for (int i = 0; i < kKeys * kPieces / kThreads; ++i) {
            const int row = threadIdx.x / kPieces + i * (kThreads / kPieces);
            const Source source = find(row);
#pragma unroll
            for (int value = 0; value < 2; ++value)
                copy_async(
                    Fp8 ? &shared.codes[stage][value][row * kPieces + piece] : &shared.tiles[stage][value][row][piece],
                    (value ? source.view.values : source.view.keys) + (source.entry * kPieces + piece) * 16,
                    source.present);
            if (Fp8 && piece == 0)
                copy_float_async(reinterpret_cast<float*>(&shared.scales[stage][row]),
                                 reinterpret_cast<const float*>(source.view.scales) + source.entry, source.present);
        }
    }

    const PrefillArgs& args_;
    const HeadCache cache_;
    const int first_, end_, first_fresh_, to_token_;
    int page_;
};

// A warp's running attention of 16 rows, for its part of the head.
template <int Dim>
struct WarpRows {
    static constexpr int kKeys = tile_keys(Dim), kSpan = Dim / parts_of(Dim);
    using Scores = float[kKeys / 8][4];
    using Row = uint4[Dim / 8 + 1];

    Half2 queries[kSpan / 16][4];
    float sums[kSpan / 8][4] = {}, largest[2] = {kNoScore, kNoScore}, totals[2] = {};

    static __device__ __forceinline__ int first_element() { return warp() % parts_of(Dim) * kSpan; }

    __device__ __forceinline__ void load_query(int r, const uint16_t* head) {
        const Half2* pairs = reinterpret_cast<const Half2*>(head + first_element()) + lane() % 4;
#pragma unroll
        for (int i = 0; i < kSpan / 8; ++i) queries[i / 2][i % 2 * 2 + r] = pairs[4 * i];
    }

    __device__ __forceinline__ void score(const Row* keys, Scores& scores) const {
#pragma unroll
        for (int c = 0; c < kSpan / 16; ++c) {
            const Half2(&q)[4] = queries[c];
#pragma unroll
            for (int n = 0; n < kKeys / 8; n += 2) {
                const uint4 k = load_matrices<false>(
                    &keys[8 * n + lane() / 16 * 8 + lane() % 8][first_element() / 8 + 2 * c + lane() / 8 % 2]);
                mma(scores[n], q[0], q[1], q[2], q[3], k.x, k.y);
                mma(scores[n + 1], q[0], q[1], q[2], q[3], k.z, k.w);
            }
        }
    }

    // Turns the scores into probabilities that are not yet divided, and rescales the sums if a row has a new largest.
    __device__ __forceinline__ void soften(Scores& scores, float scale) {
        float keep[2];
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            float best = -INFINITY;
#pragma unroll
            for (int i = 0; i < kKeys / 4; ++i) best = fmaxf(best, scores[i / 2][2 * r + i % 2]);
            const float next = fmaxf(largest[r], warp_max<4>(best) * scale);
            keep[r] = fast_exp2(largest[r] - next);
            largest[r] = next;
            totals[r] *= keep[r];
#pragma unroll
            for (int i = 0; i < kKeys / 4; ++i) {
                float& own = scores[i / 2][2 * r + i % 2];
                own = fast_exp2(fmaf(own, scale, -next));
                totals[r] += own;
            }
        }
        if (!__any_sync(kWholeWarp, keep[0] != 1 || keep[1] != 1)) return;
#pragma unroll
        for (int i = 0; i < kSpan / 2; ++i) sums[i / 4][i % 4] *= keep[i / 2 % 2];
    }

    __device__ __forceinline__ void add_values(const Row* values, const Scores& odds) {
#pragma unroll
        for (int k = 0; k < kKeys / 16; ++k) {
            const auto &low = odds[2 * k], &high = odds[2 * k + 1];
            const uint4 p = {pack2(low[0], low[1]), pack2(low[2], low[3]), pack2(high[0], high[1]),
                             pack2(high[2], high[3])};
#pragma unroll
            for (int n = 0; n < kSpan / 8; n += 2) {
                const uint4 v =
                    load_matrices<true>(&values[16 * k + lane() % 16][first_element() / 8 + n + lane() / 16]);
                mma(sums[n], p.x, p.y, p.z, p.w, v.x, v.y);
                mma(sums[n + 1], p.x, p.y, p.z, p.w, v.z, v.w);
            }
        }
    }
};

// The token and the query head of a tile's row. Rows past the last repeat it.
struct QueryRow {
    int token, head;  // the first counts from the run's first

    __device__ __forceinline__ QueryRow(const AttentionArgs& args, const AttentionWork& work, int row) {
        const int group = args.heads / args.cache.kv_heads, in_run = work.first_row + min(row, work.rows - 1);
        token = in_run / group;
        head = work.kv_head * group + in_run % group;
    }
    __device__ __forceinline__ int64_t index(const AttentionArgs& args, const AttentionWork& work) const {
        return int64_t{work.first_token + token} * args.heads + head;
    }
};

template <int Dim>
__device__ __forceinline__ Partial<Dim>& partial_of(const PrefillArgs& args, int piece, int row) {
    return reinterpret_cast<Partial<Dim>*>(args.partials)[piece * tile_rows(Dim) + row];
}

template <int Dim>
__device__ __forceinline__ void write_rows(const PrefillArgs& args, const WarpRows<Dim>& rows, int first_row) {
    const AttentionWork work = args.schedule->work(blockIdx.x);
    const int first = rows.first_element() + lane() % 4 * 2;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
        const int row = first_row + lane() / 4 + 8 * r;
        const float total = warp_sum<4>(rows.totals[r]);
        if (row >= work.rows) continue;
        const QueryRow query(args, work, row);
        float* out = args.out + query.index(args, work) * args.head_dim;
        int size = args.head_dim;
        float inverse = 1;
        if (work.pieces > 1) {
            Partial<Dim>& partial = partial_of<Dim>(args, blockIdx.x - args.schedule->first_piece, row);
            if (first == 0) *reinterpret_cast<float2*>(&partial.largest) = {rows.largest[r], total};
            out = partial.sum;
            size = Dim;
        } else {
            inverse = 1 / (total + (args.sinks ? exp2f(args.sinks[query.head] * kLog2E - rows.largest[r]) : 0));
        }
        // A short step's time is mostly this warp's instructions, so the usual head is spared the tests.
        const auto write = [&](auto store) KERF_INLINE_LAMBDA {
#pragma unroll
            for (int n = 0; n < rows.kSpan / 8; ++n)
                store(first + 8 * n, float2{rows.sums[n][2 * r] * inverse, rows.sums[n][2 * r + 1] * inverse});
        };
        if (size == Dim) {
            write([&](int element, float2 pair) { *reinterpret_cast<float2*>(out + element) = pair; });
        } else {
            write([&](int element, float2 pair) {
                if (element < size) out[element] = pair.x;
                if (element + 1 < size) out[element + 1] = pair.y;
            });
        }
    }
}

template <int Dim, bool Fp8>
__global__ void __launch_bounds__(kThreads, attention_blocks_per_multiprocessor(Dim))
    prefill_attention(const __grid_constant__ PrefillArgs args) {
    constexpr int kKeys = tile_keys(Dim);
    release_next_kernel();
    if (blockIdx.x >= args.schedule->count) return leave_idle();
    const AttentionWork work = args.schedule->work(blockIdx.x);
    const TokenInfo run = args.tokens[work.first_token];
    const int first_row = warp() / parts_of(Dim) * 16;
    const bool idle = uniform(first_row >= work.rows);  // but for loading
    const bool loads_first = idle || uniform(warp()) < kAttentionWarps / 2;

    // A row sees the `window` positions up to its horizon.
    const unsigned window = args.unmasked ? run.later + 1 : args.window ? args.window : INT32_MAX;
    const auto horizon_of = [&](int row) {
        return run.position + (args.unmasked ? run.later : QueryRow(args, work, row).token);
    };
    const int horizons[2] = {horizon_of(first_row + lane() / 4), horizon_of(first_row + lane() / 4 + 8)};
    KeyLoader<Dim, Fp8> loader(args, work, run, horizon_of(0) + 1 - static_cast<int>(window));
    loader.look_up(work.first_key);
    await_inputs();

    loader.load(work.first_key, 0);
    WarpRows<Dim> rows;
#pragma unroll
    for (int r = 0; r < 2; ++r)
        rows.load_query(r, args.queries + QueryRow(args, work, first_row + lane() / 4 + 8 * r).index(args, work) * Dim);
#pragma unroll 1
    for (int base = work.first_key, stage = 0; base < work.end_key; base += kKeys, stage ^= 1) {
        await_copies<0>();
        __syncthreads();
        // Issuing copies stalls a warp, so the two that share a tensor core do that at different times.
        if (loads_first) loader.load(base + kKeys, stage ^ 1);
        const auto& tiles = loader.tiles(stage);
        float scores[kKeys / 8][4] = {};
        if (!idle) rows.score(tiles[0], scores);
        if (!loads_first) loader.load(base + kKeys, stage ^ 1);
        if constexpr (parts_of(Dim) > 1) {
            auto& posted = shared_at<SharedTiles<Dim, Fp8>>(0)->scores;
#pragma unroll
            for (int n = 0; n < kKeys / 8; ++n)
                posted[threadIdx.x][n] = {scores[n][0], scores[n][1], scores[n][2], scores[n][3]};
            __syncthreads();
#pragma unroll
            for (int i = 0; i < kKeys / 2; ++i) scores[i / 4][i % 4] += (&posted[threadIdx.x ^ 32][i / 4].x)[i % 4];
        }
        if (idle) continue;
        // Distances to later keys wrap around, and are huge.
        const auto hidden = [&](int r, int key) { return static_cast<unsigned>(horizons[r] - base - key) >= window; };
        if (hidden(0, kKeys - 1) || hidden(1, 0)) {
#pragma unroll
            for (int i = 0; i < kKeys / 2; ++i)
                if (hidden(i / 2 % 2, i / 4 * 8 + lane() % 4 * 2 + i % 2)) scores[i / 4][i % 4] = -INFINITY;
        }
        rows.soften(scores, args.scale * kLog2E);
        rows.add_values(tiles[1], scores);
    }
    if (!idle) write_rows(args, rows, first_row);
}

// Each piece of a tile has a few blocks, and all those merge equal shares of the tile's elements. Up to eight lanes
// take four elements, each lane from some of the pieces. Grid: (piece, kMergersPerPiece).
template <int Dim>
__global__ void __launch_bounds__(kThreads) merge_pieces(const __grid_constant__ PrefillArgs args) {
    release_next_kernel();
    if (blockIdx.x >= args.schedule->pieces) return leave_idle();
    const AttentionWork work = args.schedule->work(args.schedule->first_piece + blockIdx.x);
    const int lanes = work.pieces > 16 ? 8 : work.pieces > 8 ? 4 : work.pieces > 4 ? 2 : 1;
    const int quads = work.rows * Dim / 4, share = blocks_for(quads, work.pieces * kMergersPerPiece);
    const int first = (work.piece * kMergersPerPiece + blockIdx.y) * share, end = min(first + share, quads);
    await_inputs();
    for (int round = first; round < end; round += kThreads / lanes) {
        constexpr int kAtOnce = 4;
        const int quad = round + threadIdx.x / lanes, row = quad / (Dim / 4), element = quad % (Dim / 4) * 4;
        Merged merged;
        for (int piece = threadIdx.x % lanes; piece < work.pieces && quad < end; piece += kAtOnce * lanes) {
            float4 sums[kAtOnce];
            float2 weights[kAtOnce];
            float largest = merged.largest;
#pragma unroll
            for (int i = 0; i < kAtOnce; ++i) {
                const bool present = piece + i * lanes < work.pieces;
                const Partial<Dim>& partial = partial_of<Dim>(args, blockIdx.x - work.piece + piece + i * lanes, row);
                sums[i] = present ? __ldcg(reinterpret_cast<const float4*>(partial.sum + element)) : float4{};
                weights[i] = present ? __ldcg(reinterpret_cast<const float2*>(&partial.largest)) : float2{kNoScore, 0};
                largest = fmaxf(largest, weights[i].x);
            }
            merged.raise_to(largest);
#pragma unroll
            for (int i = 0; i < kAtOnce; ++i) merged.add_smaller(sums[i], weights[i].x, weights[i].y);
        }
        for (int offset = 1; offset < lanes; offset *= 2) {
            merged.raise_to(fmaxf(merged.largest, __shfl_xor_sync(kWholeWarp, merged.largest, offset)));
            for (float* part : {&merged.sum.x, &merged.sum.y, &merged.sum.z, &merged.sum.w, &merged.total})
                *part += __shfl_xor_sync(kWholeWarp, *part, offset);
        }
        if (quad >= end || threadIdx.x % lanes) continue;
        const QueryRow query(args, work, row);
        merged.finish(args, work.first_token + query.token, query.head, element,
                      args.sinks ? args.sinks[query.head] : 0);
    }
}

}  // namespace

void launch_prefill_attention(const Stream& stream, const PrefillArgs& args) {
    with_cache_type(args.cache, [&](auto dim, auto fp8) {
        launch<prefill_attention<dim(), fp8()>>(stream, args.most_work, kThreads, sizeof(SharedTiles<dim(), fp8()>),
                                                args);
        launch<merge_pieces<dim()>>(stream, dim3(args.most_pieces, kMergersPerPiece), kThreads, 0, args);
    });
}

}  // namespace kerf::cuda
