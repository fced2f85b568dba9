// The keys, queries and scores of op::SelectBlocks.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/sparse/kernels.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / 32;
static_assert(kThreads == kMaxSparseDim);

// That of the block which ends at `position`.
__device__ __forceinline__ uint16_t* key_at(const IndexerArgs& args, const TokenInfo& token, int position) {
    const int page = args.pages[token.pages + position / kPageTokens];
    const int row = position % kPageTokens / args.blocks.size;
    return args.keys + (int64_t{page} * (kPageTokens / args.blocks.size) + row) * args.padded_dim;
}

// An element's own factor and its partner's: the norm's gains times the rotation.
__device__ __forceinline__ float2 factors_of(const IndexerArgs& args, const NormView& norm, int i,
                                             const TokenInfo& token) {
    if (i >= args.dim || !norm.gain) return {0, 0};
    const float2 turn = rotation(args.rotary, i, token);
    return {norm.gain[i] * turn.x, norm.gain[rope_partner(args.rotary, i)] * turn.y};
}

// Normalizes, rotates and rounds one head, by a warp.
__device__ __forceinline__ void prepare_head(const IndexerArgs& args, const float* x, const float2* factors, float eps,
                                             uint16_t* out) {
    float values[kMaxSparseDim / 32], partners[kMaxSparseDim / 32], squares = 0;
#pragma unroll
    for (int j = 0; j < kMaxSparseDim / 32; ++j) {
        const int i = lane() + 32 * j;
        values[j] = i < args.dim ? x[i] : 0;
        partners[j] = i < args.dim ? x[rope_partner(args.rotary, i)] : 0;
    }
#pragma unroll
    for (const float value : values) squares += value * value;
    const float scale = rsqrtf(warp_sum(squares) / args.dim + eps);
#pragma unroll
    for (int j = 0; j < kMaxSparseDim / 32; ++j)
        if (const int i = lane() + 32 * j; i < args.padded_dim)
            out[i] = __half_as_ushort(__float2half_rn(scale * (values[j] * factors[i].x + partners[j] * factors[i].y)));
}

// A block of the grid takes a token, and a thread a column. A key is made by the first of its tokens that the step has.
// So only a run's first token reads the ring, and it also writes the ring for all of the run.
__global__ void __launch_bounds__(kThreads) index_keys(const __grid_constant__ IndexerArgs args) {
    __shared__ float2 query_factors[kMaxSparseDim], key_factors[kMaxSparseDim];
    __shared__ float mean[kMaxSparseDim];
    release_next_kernel();
    const KeyBlocks& blocks = args.blocks;
    const int col = threadIdx.x, dim = args.dim;
    const TokenInfo token = args.tokens[blockIdx.x];
    if (token.slot == kNoSlot) return leave_idle();
    const bool leads = blockIdx.x == 0 || args.tokens[blockIdx.x - 1].later == 0;
    const int before = (token.position - blocks.first) % blocks.size, start = token.position - before;
    const bool makes_key =
        token.position >= blocks.first && (before == 0 || leads) && before + token.later + 1 >= blocks.size;
    const auto entry = [&](int position) {
        return args.rings + (int64_t{token.slot} * kRingEntries + position % kRingEntries) * ring_entry_floats(dim);
    };
    const auto raw_key = [&](int position) { return args.k + (int64_t{blockIdx.x} + position - token.position) * dim; };

    // No other kernel of this step or pass touches the ring, so it can be read before the wait.
    float sum = 0;
    uint16_t* key = nullptr;
    query_factors[col] = factors_of(args, args.q_norm, col, token);
    if (makes_key) {
        TokenInfo first = token;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis)
            if (before > 0) first.place[axis] = static_cast<int>(__ldcg(entry(start) + dim + axis));
        key_factors[col] = factors_of(args, args.k_norm, col, first);
        for (int position = start; position < token.position && col < dim; ++position)
            sum += __ldcg(entry(position) + col);
        key = key_at(args, token, start + blocks.size - 1);
    }
    __syncthreads();
    await_inputs();

    for (int head = warp(); head < args.heads; head += kWarps) {
        const int64_t index = int64_t{blockIdx.x} * args.heads + head;
        prepare_head(args, args.q + index * dim, query_factors, args.q_norm.eps,
                     args.queries + index * args.padded_dim);
    }
    if (leads) {
        const bool has_drafts = args.tokens[blockIdx.x + token.later].draft != kNoDraft;
        for (int i = max(token.later + 1 - (has_drafts ? kRingKept : blocks.size - 1), 0); i <= token.later; ++i) {
            float* const to = entry(token.position + i);
            if (col < dim) to[col] = raw_key(token.position + i)[col];
            if (col < 3) to[dim + col] = static_cast<float>(args.tokens[blockIdx.x + i].place[col]);
        }
    }
    if (!makes_key) return;
    for (int position = token.position; position < start + blocks.size && col < dim; ++position)
        sum += raw_key(position)[col];
    mean[col] = sum / blocks.size;
    __syncthreads();
    if (warp() == 0) prepare_head(args, mean, key_factors, args.k_norm.eps, key);
}

// A warp holds the keys of 16 blocks as the rows of a product, whose columns are one head of eight tokens. So the sum
// over the heads stays within a lane. Grid: (a share of the blocks, group of tokens).
template <int Dim>
__global__ void __launch_bounds__(kThreads, 2) score_blocks(const __grid_constant__ IndexerArgs args, int group) {
    release_next_kernel();
    const KeyBlocks& blocks = args.blocks;
    const int g = lane() / 4, t = lane() % 4, own_base = (blockIdx.x * kWarps + warp()) * 16;
    const int first = blockIdx.y * group, count = min(group, args.batch - first);
    const TokenInfo* tokens = args.tokens + args.first_token + first;
    if (const TokenInfo token = tokens[0];
        token.slot != kNoSlot && own_base + lane() / 2 < blocks.complete(token.position))
        for (int at = lane() % 2 * 32; at < Dim; at += 64)
            prefetch(key_at(args, token, blocks.last(own_base + lane() / 2)) + at);
    await_inputs();

    uint4* const queries = shared_at<uint4>(0);
    const int pieces = args.heads * Dim / 8, stride = args.query_stride();
    const auto* from = reinterpret_cast<const uint4*>(args.queries) + int64_t{args.first_token + first} * pieces;
    for (int i = threadIdx.x; i < count * pieces; i += kThreads)
        copy_async(&queries[i / pieces * stride + i % pieces], from + i);
    commit_copies();
    await_copies<0>();
    __syncthreads();

    for (int done = 0, length = 0; done < count; done += length) {  // a run at a time
        const TokenInfo token = tokens[done];
        if (token.slot == kNoSlot) break;
        length = min(token.later + 1, count - done);
        const int complete = blocks.complete(token.position + length - 1);
        if (complete <= blocks.chosen) continue;
        for (int base = own_base; base < complete; base += gridDim.x * kWarps * 16) {
            uint4 keys[2][Dim / 32];
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const auto* key = reinterpret_cast<const uint4*>(
                    key_at(args, token, blocks.last(min(base + g + 8 * h, complete - 1))));
#pragma unroll
                for (int c = 0; c < Dim / 32; ++c) keys[h][c] = __ldcg(key + 4 * c + t);
            }
            for (int eight = 0; eight < length; eight += 8) {
                const uint4* query = queries + (done + min(eight + g, length - 1)) * stride + t;
                float scores[4] = {};
#pragma unroll 2
                for (int head = 0; head < args.heads; ++head, query += Dim / 8) {
                    float sums[4] = {}, more[4] = {};
#pragma unroll
                    for (int c = 0; c < Dim / 32; ++c) {
                        const uint4 q = query[4 * c];
                        mma(sums, keys[0][c].x, keys[1][c].x, keys[0][c].y, keys[1][c].y, q.x, q.y);
                        mma(more, keys[0][c].z, keys[1][c].z, keys[0][c].w, keys[1][c].w, q.z, q.w);
                    }
#pragma unroll
                    for (int i = 0; i < 4; ++i) scores[i] += fmaxf(sums[i] + more[i], 0);
                }
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    if (const int own = eight + 2 * t + i % 2, block = base + g + i / 2 * 8;
                        own < length && block < complete)
                        args.scores[int64_t{first + done + own} * args.score_stride + block] = scores[i];
            }
        }
    }
}

}  // namespace

void launch_index_keys(const Stream& stream, const IndexerArgs& args, int tokens) {
    launch<index_keys>(stream, tokens, kThreads, 0, args);
}

void launch_score_blocks(const Stream& stream, const IndexerArgs& args, int group) {
    const int groups = blocks_for(args.batch, group), shared_bytes = group * args.query_stride() * sizeof(uint4);
    const dim3 grid(min(blocks_for(args.score_stride, kWarps * 16), blocks_for(2 * stream.multiprocessors, groups)),
                    groups);
    if (args.padded_dim == 64) return launch<score_blocks<64>>(stream, grid, kThreads, shared_bytes, args, group);
    if (args.padded_dim == 128) return launch<score_blocks<128>>(stream, grid, kThreads, shared_bytes, args, group);
    launch<score_blocks<256>>(stream, grid, kThreads, shared_bytes, args, group);
}

}  // namespace kerf::cuda
