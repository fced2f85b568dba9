// The gated delta rule for long runs, as matrix products over chunks of 32 tokens (the WY form).
//
// Let S be the state before a chunk, d(i, j) the product of the decays of tokens j + 1 to i, and c(i) that of all up to
// i. Token i adds k_i u_i^T to the state, and the rows u_i solve a triangular system:
//   U = T (V - diag(c) K S)          T = (I + strictly_lower(beta_i (k_i . k_j) d(i, j)))^-1 diag(beta)
//   out = diag(c) Q S + P U          P = lower((q_i . k_j) d(i, j))
//   S = c(31) S + K^T diag(d(31, j)) U
// T and P do not depend on S, so a first kernel makes them for all chunks at once. A second walks through the chunks.
// Decays are only ever multiplied, so none overflows.
#include <algorithm>

#include "ggml/cuda/device/bulk_copy.cuh"
#include "ggml/cuda/recurrent/chunks.cuh"

namespace kerf::cuda {
namespace {

// The code below spells out a chunk's two squares of 16 tokens.
constexpr int kChunk = 32, kWarps = kChunkedColumns / 16, kThreads = 32 * kWarps;

// A matrix of f16 as `Summands` planes whose sum is its value. The padding puts neighbouring rows in different banks.
template <int Summands, int Cols>
struct alignas(16) Planes {
    uint16_t plane[Summands][kChunk][Cols + 8];

    __device__ __forceinline__ void set(int row, int col, float value) {
#pragma unroll
        for (auto& own : plane) {
            const __half rounded = __float2half_rn(value);
            own[row][col] = __half_as_ushort(rounded);
            value -= __half2float(rounded);
        }
    }
};

template <int Summands>
struct KeyHeadChunk {
    Planes<Summands, kDeltaKeyDim> q, k;  // of unit length
};

template <int Summands>
struct ValueHeadChunk {
    Planes<Summands, kChunk> t, p;
    float since_start[kChunk], until_end[kChunk];  // c(i) and d(31, j)
};

// The first kernel's results: [chunk number][head] of each kind.
template <int Summands>
struct Prepared {
    KeyHeadChunk<Summands>* keys;
    ValueHeadChunk<Summands>* values;
};

// A 16 x 16 operand of mma, as a sum.
template <int Summands>
struct Square {
    uint4 summand[Summands];

    // As the left operand, from two neighbouring accumulators.
    static __device__ __forceinline__ Square of(const float (&left)[4], const float (&right)[4]) {
        float rest[8] = {left[0], left[1], left[2], left[3], right[0], right[1], right[2], right[3]};
        Square square;
#pragma unroll
        for (uint4& own : square.summand) {
            Half2 pairs[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                pairs[i] = pack2(rest[2 * i], rest[2 * i + 1]);
                rest[2 * i] -= half_of(pairs[i], 0);
                rest[2 * i + 1] -= half_of(pairs[i], 1);
            }
            own = {pairs[0], pairs[1], pairs[2], pairs[3]};
        }
        return square;
    }

    enum Side { kLeft, kRight, kRightTransposed };

    // Rows [16 row, 16 row + 16) and likewise columns. kRight multiplies by that square's transpose, as mma does.
    template <Side As, int Cols>
    static __device__ __forceinline__ Square load(const Planes<Summands, Cols>& planes, int row, int col) {
        const int own_row = As == kRight ? lane() / 16 * 8 + lane() % 8 : lane() % 16;
        const int own_col = (As == kRight ? lane() / 8 % 2 : lane() / 16) * 8;
        Square square;
#pragma unroll
        for (int i = 0; i < Summands; ++i)
            square.summand[i] = load_matrices<As == kRightTransposed>(
                reinterpret_cast<const uint4*>(&planes.plane[i][16 * row + own_row][16 * col + own_col]));
        return square;
    }
};

// Adds a b[n] to the n-th pair of `sums`, less the product of the two small summands. Going summand by summand keeps
// products that depend on each other far apart.
template <int Summands, int Count>
__device__ __forceinline__ void add_products(float (*sums)[4], const Square<Summands>& a,
                                             const Square<Summands> (&b)[Count]) {
#pragma unroll
    for (int i = 0; i < 2 * Summands - 1; ++i) {
#pragma unroll
        for (int n = 0; n < Count; ++n) {
            const uint4 &x = a.summand[i / 2], &y = b[n].summand[i % 2];
            mma(sums[2 * n], x.x, x.y, x.z, x.w, y.x, y.y);
            mma(sums[2 * n + 1], x.x, x.y, x.z, x.w, y.z, y.w);
        }
    }
}

struct alignas(16) Overlaps {
    float of[kChunk][kChunk + 4];
};

// By one warp, whose lane j works out column j of T and P. The decays factor out of the inverse, so the forward
// substitution needs none.
template <int Summands>
__device__ __forceinline__ void solve(const Overlaps& keys, const Overlaps& queries, float beta, float decay,
                                      ValueHeadChunk<Summands>& out) {
    const int j = lane();
    float column[kChunk], since_j = 1, since_start = 1;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
        float sums[2] = {};
#pragma unroll
        for (int m = 0; m < i; ++m) sums[m % 2] += keys.of[i][m] * column[m];
        column[i] = (i == j) - __shfl_sync(kWholeWarp, beta, i) * (sums[0] + sums[1]);
        const float own_decay = __shfl_sync(kWholeWarp, decay, i);
        (i > j ? since_j : since_start) *= own_decay;
        out.t.set(i, j, column[i] * since_j * beta);
        out.p.set(i, j, i >= j ? queries.of[i][j] * since_j : 0);
    }
    out.since_start[j] = since_start;
    out.until_end[j] = since_j;
}

// Tokens past a run's end have zeros for q, k and beta, and do not decay. Grid: (chunk number, key head).
template <int Summands>
__global__ void __launch_bounds__(kThreads)
    prepare_chunks(const __grid_constant__ DeltaArgs args, const Prepared<Summands> out) {
    __shared__ KeyHeadChunk<Summands> heads;
    __shared__ Overlaps overlaps[2];  // of the keys with keys, and with queries
    using Operand = Square<Summands>;
    release_next_kernel();
    const Chunk chunk(args.runs, blockIdx.x, kChunk);
    const int key_head = blockIdx.y, tokens = min(kChunk, chunk.run->length - chunk.begin);
    const int64_t first_token = chunk.run->first_token + chunk.begin;
    await_inputs();
    if (tokens <= 0 || chunk.run->length <= kLongestSequentialRun) return;

    constexpr int kEach = kChunk / kWarps, kPerLane = kDeltaKeyDim / 32;
    float values[2 * kEach][kPerLane];  // queries and keys in turn
#pragma unroll
    for (int i = 0; i < 2 * kEach; ++i) {
        const int token = warp() * kEach + i / 2;
        const float* head =
            args.qkv + (first_token + token) * args.qkv_width() + (i % 2 * args.key_heads + key_head) * args.key_dim;
#pragma unroll
        for (int j = 0; j < kPerLane; ++j)
            values[i][j] = token < tokens && lane() + 32 * j < args.key_dim ? __ldcg(head + lane() + 32 * j) : 0;
    }
#pragma unroll
    for (int i = 0; i < 2 * kEach; ++i) {
        float squares = 0;
#pragma unroll
        for (const float value : values[i]) squares += value * value;
        const float scale = rsqrtf(warp_sum(squares) + 1e-6F);
#pragma unroll
        for (int j = 0; j < kPerLane; ++j)
            (i % 2 ? heads.k : heads.q).set(warp() * kEach + i / 2, lane() + 32 * j, values[i][j] * scale);
    }
    __syncthreads();
    auto* const copy = reinterpret_cast<uint4*>(out.keys + int64_t{blockIdx.x} * args.key_heads + key_head);
    for (int i = threadIdx.x; i < sizeof heads / 16; i += kThreads) copy[i] = reinterpret_cast<const uint4*>(&heads)[i];

    // Each warp takes 16 rows of one of the two products.
    const int of_queries = warp() / 2, half = warp() % 2;
    float sums[kChunk / 8][4] = {};
#pragma unroll
    for (int k = 0; k < kDeltaKeyDim / 16; ++k) {
        const auto rows = Operand::template load<Operand::kLeft>(of_queries ? heads.q : heads.k, half, k);
        add_products(sums, rows,
                     {Operand::template load<Operand::kRight>(heads.k, 0, k),
                      Operand::template load<Operand::kRight>(heads.k, 1, k)});
    }
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i)
        overlaps[of_queries].of[16 * half + i / 2 % 2 * 8 + lane() / 4][i / 4 * 8 + lane() % 4 * 2 + i % 2] =
            sums[i / 4][i % 4];
    __syncthreads();

    const int group = args.value_heads / args.key_heads;
    for (int i = warp(); i < group; i += kWarps) {
        const int head = args.tiled ? key_head + i * args.key_heads : key_head * group + i;
        const int64_t at = (first_token + lane()) * args.value_heads + head;
        const bool real = lane() < tokens;
        const float beta = real ? sigmoid(__ldcg(args.b + at)) : 0;
        const float decay = real ? expf(args.decay[head] * softplus(__ldcg(args.a + at) + args.time_bias[head])) : 1;
        solve(overlaps[0], overlaps[1], beta, decay, out.values[int64_t{blockIdx.x} * args.value_heads + head]);
    }
}

template <int Summands>
struct ChunkStage {
    KeyHeadChunk<Summands> key;
    ValueHeadChunk<Summands> value;
};

// Element i of a lane's share of 16 columns by a chunk's tokens, in the layout of accumulators.
using ByToken = float[kChunk / 8][4];
__device__ __forceinline__ int token_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

// One chunk, for 16 columns of a head's state. Everything is transposed, so that each product's accumulators are the
// next one's left operand. `v` becomes the output.
template <int Summands>
__device__ __forceinline__ void advance(float (&state)[kDeltaKeyDim / 8][4], const ChunkStage<Summands>& stage,
                                        ByToken& v) {
    using Operand = Square<Summands>;
    const KeyHeadChunk<Summands>& key = stage.key;
    const ValueHeadChunk<Summands>& value = stage.value;
    const auto right = [](const auto& planes, int row, int col) {
        return Operand::template load<Operand::kRight>(planes, row, col);
    };
    float read[2 * kChunk / 8][4] = {};  // from the state: by the keys, and then by the queries
    float(*const out)[4] = read + kChunk / 8;
#pragma unroll
    for (int k = 0; k < kDeltaKeyDim / 16; ++k)
        add_products(read, Operand::of(state[2 * k], state[2 * k + 1]),
                     {right(key.k, 0, k), right(key.k, 1, k), right(key.q, 0, k), right(key.q, 1, k)});
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) {
        const float decay = value.since_start[token_of(i)];
        v[i / 4][i % 4] -= decay * read[i / 4][i % 4];
        out[i / 4][i % 4] *= decay;
    }
    const auto add_triangular = [&](float(*sums)[4], const ByToken& x, const Planes<Summands, kChunk>& lower) {
        add_products(sums, Operand::of(x[0], x[1]), {right(lower, 0, 0), right(lower, 1, 0)});
        add_products(sums + 2, Operand::of(x[2], x[3]), {right(lower, 1, 1)});
    };
    ByToken updates = {};
    add_triangular(updates, v, value.t);
    add_triangular(out, updates, value.p);

    const float decay = value.since_start[kChunk - 1];
#pragma unroll
    for (int i = 0; i < kDeltaKeyDim / 2; ++i) state[i / 4][i % 4] *= decay;
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) {
        updates[i / 4][i % 4] *= value.until_end[token_of(i)];
        v[i / 4][i % 4] = out[i / 4][i % 4];
    }
#pragma unroll
    for (int k = 0; k < kChunk / 16; ++k) {
        const auto u = Operand::of(updates[2 * k], updates[2 * k + 1]);
        const auto keys = [&](int n) { return Operand::template load<Operand::kRightTransposed>(key.k, k, n); };
#pragma unroll
        for (int n = 0; n < kDeltaKeyDim / 16; n += 4)
            add_products(state + 2 * n, u, {keys(n), keys(n + 1), keys(n + 2), keys(n + 3)});
    }
}

// Two stages, which the block fills in turn. A warp that issues this many copies itself stands still for a third of
// the chunk's time, so the copy engine does it where there is one.
template <int Summands>
class ChunkStages {
public:
    // The first load comes after a barrier.
    __device__ __forceinline__ ChunkStages() {
#if __CUDA_ARCH__ >= 900
        if (warp() == 0) init_barriers<2>(barrier(0));
#endif
    }

    __device__ __forceinline__ void load(int chunk, const KeyHeadChunk<Summands>& key,
                                         const ValueHeadChunk<Summands>& value) {
#if __CUDA_ARCH__ >= 900
        if (uniform(warp()) != 0 || !elected()) return;
        arrive_expecting(barrier(chunk), sizeof key + sizeof value);
        copy_bulk(shared_address(&stage(chunk).key), &key, sizeof key, barrier(chunk), read_often());
        copy_bulk(shared_address(&stage(chunk).value), &value, sizeof value, barrier(chunk), read_often());
#else
        copy_by_block(stage(chunk).key, key);
        copy_by_block(stage(chunk).value, value);
        commit_copies();
#endif
    }

    // After this, the other stage is free.
    __device__ __forceinline__ const ChunkStage<Summands>& await(int chunk) {
#if __CUDA_ARCH__ >= 900
        await_barrier(barrier(chunk), chunk / 2 % 2);
#else
        await_copies<0>();
#endif
        __syncthreads();
        return stage(chunk);
    }

private:
    static __device__ __forceinline__ ChunkStage<Summands>& stage(int chunk) {
        return shared_at<ChunkStage<Summands>>(0)[chunk % 2];
    }

#if __CUDA_ARCH__ >= 900
    static __device__ __forceinline__ uint32_t barrier(int chunk) {
        __shared__ uint64_t barriers[2];
        return shared_address(barriers + chunk % 2);
    }
#else
    template <class T>
    static __device__ __forceinline__ void copy_by_block(T& to, const T& from) {
        constexpr int kPieces = sizeof(T) / 16;
        const uint32_t own_to = shared_address(&to) + 16 * threadIdx.x;
        const uint4* const own_from = reinterpret_cast<const uint4*>(&from) + threadIdx.x;
#pragma unroll
        for (int first = 0; first < kPieces; first += kThreads)
            copy_async_if(first + kThreads <= kPieces || first + threadIdx.x < kPieces, own_to + 16 * first,
                          own_from + first);
    }
#endif
};

// A warp keeps 16 columns of a head's state in its accumulators for a whole run. Grid: (columns, value head, run).
template <int Summands>
__global__ void __launch_bounds__(kThreads)
    walk_chunks(const __grid_constant__ DeltaArgs args, const Prepared<Summands> prepared) {
    release_next_kernel();
    const RunInfo& run = args.runs.runs[blockIdx.z];
    const int length = run.length, head = blockIdx.y, width = args.value_heads * args.value_dim;
    if (length <= kLongestSequentialRun) return leave_idle();
    const int column = (blockIdx.x * kWarps + warp()) * 16 + lane() / 4;
    // Columns past the head's last repeat it, and so do tokens past the run's. Neither is stored, or changes the
    // others.
    const bool real[2] = {column < args.value_dim, column + 8 < args.value_dim};
    const int columns[2] = {head * args.value_dim + min(column, args.value_dim - 1),
                            head * args.value_dim + min(column + 8, args.value_dim - 1)};

    // No other kernel of this step touches this slot's state, so it can be read before the wait.
    const auto stored_at = [&, slot = int64_t{run.slot}](int i) {
        return reinterpret_cast<float2*>(args.state + (slot * width + columns[i / 2 % 2]) * kDeltaKeyDim) + lane() % 4 +
               i / 4 * 4;
    };
    float state[kDeltaKeyDim / 8][4] = {};
    if (run.start > 0) {
#pragma unroll
        for (int i = 0; i < kDeltaKeyDim / 2; i += 2) {
            const float2 pair = *stored_at(i);
            state[i / 4][i % 4] = pair.x;
            state[i / 4][i % 4 + 1] = pair.y;
        }
    }
    const int64_t first_chunk = first_chunk_of(args.runs, blockIdx.z, kChunk);
    const KeyHeadChunk<Summands>* keys = prepared.keys + first_chunk * args.key_heads + args.key_head(head);
    const ValueHeadChunk<Summands>* values = prepared.values + first_chunk * args.value_heads + head;
    const int qkv_width = args.qkv_width();
    const float* v = args.qkv + int64_t{run.first_token + 1} * qkv_width - width;
    float* out = args.out + int64_t{run.first_token} * width;
    const float scale = rsqrtf(args.key_dim);
    ChunkStages<Summands> stages;
    __syncthreads();
    await_inputs();

    ByToken next;
    const auto load = [&](int begin) {
        stages.load(begin / kChunk, *keys, *values);
#pragma unroll
        for (int i = 0; i < kChunk / 2; ++i)
            next[i / 4][i % 4] = __ldcg(v + (min(token_of(i), length - begin - 1) * qkv_width + columns[i / 2 % 2]));
        keys += args.key_heads;
        values += args.value_heads;
        v += kChunk * qkv_width;
    };
    load(0);
#pragma unroll 1
    for (int begin = 0; begin < length; begin += kChunk, out += kChunk * width) {
        ByToken own;
#pragma unroll
        for (int i = 0; i < kChunk / 2; ++i) own[i / 4][i % 4] = next[i / 4][i % 4];
        const ChunkStage<Summands>& stage = stages.await(begin / kChunk);
        if (begin + kChunk < length) load(begin + kChunk);
        advance(state, stage, own);
#pragma unroll
        for (int i = 0; i < kChunk / 2; ++i) {
            const int token = min(token_of(i), length - begin - 1);
            if (real[i / 2 % 2] && token == token_of(i))
                out[token * width + columns[i / 2 % 2]] = own[i / 4][i % 4] * scale;
        }
    }
#pragma unroll
    for (int i = 0; i < kDeltaKeyDim / 2; i += 2)
        if (real[i / 2 % 2]) *stored_at(i) = {state[i / 4][i % 4], state[i / 4][i % 4 + 1]};
}

template <int Summands>
uint64_t scratch_bytes(const DeltaArgs& args) {
    return args.runs.chunk_numbers(kChunk) *
           (args.key_heads * sizeof(KeyHeadChunk<Summands>) + args.value_heads * sizeof(ValueHeadChunk<Summands>));
}

template <int Summands>
void launch_both(const Stream& stream, const DeltaArgs& args, uint8_t* scratch, int least_shared_bytes) {
    static_assert(2 * sizeof(ChunkStage<Summands>) <= 99 * 1024);
    const int chunks = args.runs.chunk_numbers(kChunk);
    auto* const keys = reinterpret_cast<KeyHeadChunk<Summands>*>(scratch);
    const Prepared<Summands> prepared{
        keys, reinterpret_cast<ValueHeadChunk<Summands>*>(keys + int64_t{chunks} * args.key_heads)};
    launch<prepare_chunks<Summands>>(stream, dim3(chunks, args.key_heads), kThreads, 0, args, prepared);
    const dim3 grid(blocks_for(args.value_dim, kChunkedColumns), args.value_heads, args.runs.count);
    launch<walk_chunks<Summands>>(stream, grid, kThreads,
                                  std::max<int>(2 * sizeof(ChunkStage<Summands>), least_shared_bytes), args, prepared);
}

}  // namespace

uint64_t chunked_delta_scratch_bytes(const DeltaArgs& args, int summands) {
    return summands == 1 ? scratch_bytes<1>(args) : scratch_bytes<2>(args);
}

void launch_chunked_delta_rule(const Stream& stream, const DeltaArgs& args, int summands, uint8_t* scratch,
                               int least_shared_bytes) {
    summands == 1 ? launch_both<1>(stream, args, scratch, least_shared_bytes)
                  : launch_both<2>(stream, args, scratch, least_shared_bytes);
}

}  // namespace kerf::cuda
