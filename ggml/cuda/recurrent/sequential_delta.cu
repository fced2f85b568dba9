// The gated delta rule for short runs, token by token and in f32 throughout.
#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/recurrent/kernels.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kColumns = 32;  // of a head's state, in one block
constexpr int kWarps = kThreads / 32, kParts = kThreads / kColumns, kQuads = kDeltaKeyDim / kParts / 4;

struct alignas(16) StagedToken {
    float q[kDeltaKeyDim], k[kDeltaKeyDim];  // normalized
    float v[kColumns];
    float beta, keep, overlap;  // overlap = q . k
};

// Where a block finds its inputs in a token's row, and its head's constants.
struct DeltaHead {
    int width, q, k, v;
    float decay, time_bias;

    __device__ __forceinline__ explicit DeltaHead(const DeltaArgs& args) {
        const int head = blockIdx.y, keys = args.key_heads * args.key_dim;
        width = args.qkv_width();
        q = args.key_head(head) * args.key_dim + lane();
        k = q + keys;
        v = 2 * keys + head * args.value_dim + min(blockIdx.x * kColumns + lane(), args.value_dim - 1);
        decay = args.decay[head], time_bias = args.time_bias[head];
    }
};

// One token, held by a warp. Loading and staging are apart, so that the loads fly while earlier tokens are worked on.
struct LoadedToken {
    static constexpr int kCount = kDeltaKeyDim / 32;
    float q[kCount], k[kCount], v, b, a;

    __device__ __forceinline__ void load(const DeltaArgs& args, const DeltaHead& head, int64_t token) {
        const float* row = args.qkv + token * head.width;
        v = __ldcg(row + head.v);
        b = __ldcg(args.b + token * args.value_heads + blockIdx.y);
        a = __ldcg(args.a + token * args.value_heads + blockIdx.y);
#pragma unroll
        for (int j = 0; j < kCount; ++j) {
            const bool real = lane() + 32 * j < args.key_dim;
            q[j] = real ? __ldcg(row + head.q + 32 * j) : 0;
            k[j] = real ? __ldcg(row + head.k + 32 * j) : 0;
        }
    }

    __device__ __forceinline__ void stage(const DeltaArgs& args, const DeltaHead& head, StagedToken& staged) const {
        const float keep = expf(head.decay * softplus(a + head.time_bias));
        float q_squares = 0, k_squares = 0, overlap = 0;
#pragma unroll
        for (int j = 0; j < kCount; ++j) q_squares += q[j] * q[j], k_squares += k[j] * k[j], overlap += q[j] * k[j];
        q_squares = warp_sum(q_squares), k_squares = warp_sum(k_squares), overlap = warp_sum(overlap);
        const float q_scale = rsqrtf((q_squares + 1e-6F) * args.key_dim), k_scale = rsqrtf(k_squares + 1e-6F);
#pragma unroll
        for (int j = 0; j < kCount; ++j)
            staged.q[lane() + 32 * j] = q[j] * q_scale, staged.k[lane() + 32 * j] = k[j] * k_scale;
        staged.v[lane()] = v;
        if (lane() == 0) staged.beta = sigmoid(b), staged.keep = keep, staged.overlap = overlap * q_scale * k_scale;
    }
};

__device__ float dot(const float4& a, const float4& b, float sum) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// One token for one eighth of a column. The output is read from the old state and then corrected, which leaves one
// round of shuffles on the path from token to token. It also gives the column's `update`.
__device__ __forceinline__ float advance(float4 (&state)[kQuads], const StagedToken& token, int part, int column,
                                         float& update) {
    float4 k[kQuads];
    float remembered[2] = {}, read[2] = {};
#pragma unroll
    for (int j = 0; j < kQuads; ++j) {
        k[j] = reinterpret_cast<const float4*>(token.k)[j * kParts + part];
        remembered[j % 2] = dot(state[j], k[j], remembered[j % 2]);
        read[j % 2] = dot(state[j], reinterpret_cast<const float4*>(token.q)[j * kParts + part], read[j % 2]);
    }
    float sums[2] = {remembered[0] + remembered[1], read[0] + read[1]};
#pragma unroll
    for (int offset = 32 / kParts; offset < 32; offset *= 2)
#pragma unroll
        for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, offset);
    const float keep = token.keep;
    update = token.beta * (token.v[column] - keep * sums[0]);
#pragma unroll
    for (int j = 0; j < kQuads; ++j) {
        float4& s = state[j];
        s = {fmaf(k[j].x, update, s.x * keep), fmaf(k[j].y, update, s.y * keep), fmaf(k[j].z, update, s.z * keep),
             fmaf(k[j].w, update, s.w * keep)};
    }
    return keep * sums[1] + update * token.overlap;
}

// Token by token, with the state in registers: it is read and written once per run. Columns of a state are independent,
// so a head is spread over several blocks, and a column over eight lanes. Each warp stages `Each` tokens at a time.
// The state is written as it is before the run's drafts, which go to the log. Grid: (columns, value head, run).
template <int Each, bool HasDrafts>
__global__ void __launch_bounds__(kThreads) delta_rule(const __grid_constant__ DeltaArgs args) {
    constexpr int kAtOnce = Each * kWarps;
    __shared__ StagedToken staged[kAtOnce];
    release_next_kernel();
    const RunInfo& run = args.runs.runs[blockIdx.z];
    const int length = run.length, first_token = run.first_token;
    const int certain = HasDrafts ? length - run.drafts : length, first_draft = HasDrafts ? run.first_draft : 0;
    if (length == 0 || length > kLongestSequentialRun) return await_inputs();
    // Neighbouring lanes read the same keys, which shared memory then serves in half the time.
    const int part = lane() / (32 / kParts), local = warp() * (32 / kParts) + lane() % (32 / kParts);
    const int column = blockIdx.x * kColumns + local, width = args.value_heads * args.value_dim;
    const bool real = column < args.value_dim;
    const DeltaHead head(args);
    // No other kernel of this step touches the state, so it can be read before the wait.
    auto* stored = reinterpret_cast<float4*>(args.state) +
                   (int64_t{run.slot} * width + blockIdx.y * args.value_dim + column) * (kDeltaKeyDim / 4) + part;
    float4 state[kQuads];
#pragma unroll
    for (int j = 0; j < kQuads; ++j) state[j] = real && run.start > 0 ? load_once(stored + j * kParts) : float4{};
    float* out = args.out + int64_t{first_token} * width + blockIdx.y * args.value_dim + column;
    await_inputs();

    LoadedToken loaded[Each];
    const auto load = [&](int begin) {
#pragma unroll
        for (int i = 0; i < Each; ++i)
            if (const int token = begin + i * kWarps + warp(); token < length)
                loaded[i].load(args, head, first_token + token);
    };
    const auto store = [&] {
#pragma unroll
        for (int j = 0; j < kQuads; ++j)
            if (real) store_once(stored + j * kParts, state[j]);
    };
    const auto log_draft = [&](int draft, const StagedToken& token, float update) {
        float* log = args.log + (int64_t{draft} * args.value_heads + blockIdx.y) * logged_floats(args.value_dim);
        if (real && part == 0) log[kLoggedUpdate + column] = update;
        if (blockIdx.x == 0 && threadIdx.x <= kLoggedKeep)
            log[threadIdx.x] = threadIdx.x < kLoggedKeep ? token.k[threadIdx.x] : token.keep;
    };
    load(0);
    for (int begin = 0; begin < length; begin += kAtOnce) {
        if (begin) __syncthreads();
#pragma unroll
        for (int i = 0; i < Each; ++i)
            if (begin + i * kWarps + warp() < length) loaded[i].stage(args, head, staged[i * kWarps + warp()]);
        __syncthreads();
        load(begin + kAtOnce);
#pragma unroll Each
        for (int i = 0; i < min(kAtOnce, length - begin); ++i, out += width) {
            const int draft = begin + i - certain;
            if (HasDrafts && draft == 0) store();
            float update;
            if (const float read = advance(state, staged[i], part, local, update); real && part == 0) *out = read;
            if (HasDrafts && draft >= 0) log_draft(first_draft + draft, staged[i], update);
        }
    }
    if (certain == length) store();
}

template <int Each>
void launch_delta_rule(const Stream& stream, const DeltaArgs& args) {
    const dim3 grid(blocks_for(args.value_dim, kColumns), args.value_heads, args.runs.count);
    // Blocks that start early pair up on idle multiprocessors, and halve each other's speed. Where each can have its
    // own, it asks for over half of the shared memory, and leaves that unused.
    const bool spread = Each > 1 && stream.overlap && int(grid.x * grid.y * grid.z) <= stream.multiprocessors;
    const int bytes = spread ? stream.shared_memory / 2 : 0;
    args.log ? launch<delta_rule<Each, true>>(stream, grid, kThreads, bytes, args)
             : launch<delta_rule<Each, false>>(stream, grid, kThreads, bytes, args);
}

}  // namespace

void launch_sequential_delta_rule(const Stream& stream, const DeltaArgs& args) {
    args.runs.longest <= kWarps ? launch_delta_rule<1>(stream, args) : launch_delta_rule<4>(stream, args);
}

}  // namespace kerf::cuda
