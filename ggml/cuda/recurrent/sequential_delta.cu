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

struct RunBrief {
    int slot, length, drafts, first_draft;
    bool has_state;

    static __device__ __forceinline__ RunBrief of(const RunInfo& run) {
        return {run.slot, run.length, run.drafts, run.first_draft, run.start > 0};
    }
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

    __device__ __forceinline__ void load(const DeltaArgs& args, const DeltaHead& head, int64_t token, bool present) {
        const float* row = args.qkv + token * head.width;
        v = load_if(present, row + head.v);
        b = load_if(present, args.b + token * args.value_heads + blockIdx.y);
        a = load_if(present, args.a + token * args.value_heads + blockIdx.y);
#pragma unroll
        for (int j = 0; j < kCount; ++j) {
            const bool real = present && lane() + 32 * j < args.key_dim;
            q[j] = load_if(real, row + head.q + 32 * j);
            k[j] = load_if(real, row + head.k + 32 * j);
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

// An eighth of a column of a head's state.
struct ColumnPart {
    // Neighbouring lanes read the same keys, which shared memory then serves in half the time.
    const int part = lane() / (32 / kParts), local = warp() * (32 / kParts) + lane() % (32 / kParts);
    const int column = blockIdx.x * kColumns + local;
    const DeltaArgs& args;
    float4 state[kQuads];
    float4* home;  // of the run's state
    float* log;    // of its next draft

    __device__ __forceinline__ explicit ColumnPart(const DeltaArgs& delta) : args(delta) {}

    __device__ __forceinline__ bool real() const { return column < args.value_dim; }
    __device__ __forceinline__ float4* stored(int slot) const {
        return reinterpret_cast<float4*>(args.state) +
               ((int64_t{slot} * args.value_heads + blockIdx.y) * args.value_dim + column) * (kDeltaKeyDim / 4);
    }
    __device__ __forceinline__ void load(const RunBrief& run) {
        home = stored(run.slot) + part;
        log = args.log + (int64_t{run.first_draft} * args.value_heads + blockIdx.y) * logged_floats(args.value_dim);
#pragma unroll
        for (int j = 0; j < kQuads; ++j) state[j] = real() && run.has_state ? load_once(home + j * kParts) : float4{};
    }
    __device__ __forceinline__ void store() const {
#pragma unroll
        for (int j = 0; j < kQuads; ++j)
            if (real()) store_once(home + j * kParts, state[j]);
    }
    __device__ __forceinline__ void prefetch_state(const RunBrief& run) const {
        if (real() && run.has_state) prefetch(stored(run.slot) + part * kQuads);
    }
    __device__ __forceinline__ void log_if(bool is_draft, const StagedToken& token, float update) {
        store_if(is_draft && real() && part == 0, log + kLoggedUpdate + column, update);
        store_if(is_draft && blockIdx.x == 0 && threadIdx.x <= kLoggedKeep, log + threadIdx.x,
                 *(threadIdx.x < kLoggedKeep ? token.k + threadIdx.x : &token.keep));
        if (is_draft) log += args.value_heads * logged_floats(args.value_dim);
    }
};

// Token by token, with the state in registers: it is read and written once per run. Columns of a state are independent,
// so a head is spread over several blocks, and a column over eight lanes. Each warp stages `Each` tokens at a time.
// The state is written as it is before the run's drafts, which go to the log.
// Grid: (columns, value head, run), unless each block takes `AllRuns` in turn.
template <int Each, bool HasDrafts, bool AllRuns>
__global__ void __launch_bounds__(kThreads, Each == 1 ? 3 : 2) delta_rule(const __grid_constant__ DeltaArgs args) {
    constexpr int kAtOnce = Each * kWarps, kAhead = 2;  // the second is of runs, whose states are on their way to L2
    __shared__ StagedToken staged[kAtOnce];
    __shared__ RunBrief briefs[AllRuns ? kLongestSequentialRun + kAhead + 1 : 1];
    release_next_kernel();
    fetch_arguments(args);
    const RunInfo &first = args.runs.runs[blockIdx.z], &last = AllRuns ? args.runs.runs[args.runs.count - 1] : first;
    const int first_token = first.first_token, length = last.first_token + last.length - first_token;
    RunBrief run = RunBrief::of(first);
    if (length == 0 || length > kLongestSequentialRun) return leave_idle();
    const DeltaHead head(args);
    const int width = args.value_heads * args.value_dim;
    // No other kernel of this step touches the state, so it can be read before the wait.
    ColumnPart own(args);
    own.load(run);
    if (AllRuns) {
        if (threadIdx.x <= args.runs.count + kAhead)
            briefs[threadIdx.x] =
                threadIdx.x < args.runs.count ? RunBrief::of(args.runs.runs[threadIdx.x]) : RunBrief{};
        __syncthreads();
        for (int i = 1; i <= kAhead; ++i) own.prefetch_state(briefs[i]);
    }
    float* out = args.out + int64_t{first_token} * width + blockIdx.y * args.value_dim + own.column;
    await_inputs();

    LoadedToken loaded[Each];
    const auto load = [&](int begin) {
#pragma unroll
        for (int i = 0; i < Each; ++i) {
            const int token = begin + i * kWarps + warp();
            loaded[i].load(args, head, first_token + token, token < length);
        }
    };
    load(0);
    for (int begin = 0, run_index = 0, done = 0; begin < length; begin += kAtOnce) {  // `done` counts the run's tokens
        if (begin) __syncthreads();
#pragma unroll
        for (int i = 0; i < Each; ++i)
            if (begin + i * kWarps + warp() < length) loaded[i].stage(args, head, staged[i * kWarps + warp()]);
        __syncthreads();
        if (Each > 1 && begin + kAtOnce < length) load(begin + kAtOnce);
#pragma unroll 1
        for (int i = 0, count = min(kAtOnce, length - begin); i < count;) {
            if (AllRuns && done == run.length) {
                own.load(run = briefs[++run_index]);
                own.prefetch_state(briefs[run_index + kAhead]);
                done = 0;
            }
            const int certain = run.length - (HasDrafts ? run.drafts : 0);
#pragma unroll Each
            for (const int end = min(count, i + run.length - done); i < end; ++i, ++done, out += width) {
                if (HasDrafts && done == certain) own.store();
                float update;
                const float read = advance(own.state, staged[i], own.part, own.local, update);
                store_if(own.real() && own.part == 0, out, read);
                if (HasDrafts) own.log_if(done >= certain, staged[i], update);
            }
            if (done == run.length && certain == run.length) own.store();
        }
        if (Each == 1) return;  // it is launched only for runs that one round holds
    }
}

template <int Each, bool AllRuns>
void launch_delta_rule(const Stream& stream, const DeltaArgs& args) {
    const dim3 grid(blocks_for(args.value_dim, kColumns), args.value_heads, AllRuns ? 1 : args.runs.count);
    // Blocks that start early pair up on idle multiprocessors, and halve each other's speed. Where each can have its
    // own, it asks for over half of the shared memory, and leaves that unused.
    const bool spread = Each > 1 && stream.overlap && int(grid.x * grid.y * grid.z) <= stream.multiprocessors;
    const int bytes = spread ? stream.shared_memory / 2 : 0;
    args.log ? launch<delta_rule<Each, true, AllRuns>>(stream, grid, kThreads, bytes, args)
             : launch<delta_rule<Each, false, AllRuns>>(stream, grid, kThreads, bytes, args);
}

}  // namespace

void launch_sequential_delta_rule(const Stream& stream, const DeltaArgs& args) {
    if (args.runs.longest <= kWarps) return launch_delta_rule<1, false>(stream, args);
    // A captured step has room for many runs and mostly has few. Blocks for the rest would only get in their way.
    args.runs.tokens <= kLongestSequentialRun ? launch_delta_rule<4, true>(stream, args)
                                              : launch_delta_rule<4, false>(stream, args);
}

}  // namespace kerf::cuda
