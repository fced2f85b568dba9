// The two ops of a delta-net layer that carry state from token to token. Both work in f32 throughout.
#include "ggml/cuda/primitives.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kConvTokens = 16;

// A thread takes one channel over a stretch of a run. Only the first stretch reaches back into the history, and it also
// writes the new one, so stretches are at least as long as the history. Grid: (stretch, channels, run).
__global__ void __launch_bounds__(kThreads)
    convolution(const float* x, const ConvView conv, int channels, const RunInfo* runs, int stretch, float* out) {
    begin_kernel();
    const RunInfo& run = runs[blockIdx.z];
    const int channel = blockIdx.y * kThreads + threadIdx.x, past = conv.length - 1, length = run.length;
    if (channel >= channels) return;
    const bool fresh = run.start == 0;
    const int64_t first = static_cast<int64_t>(run.first_token) * channels + channel;
    float* history = conv.history + static_cast<int64_t>(run.slot) * past * channels + channel;
    const auto input = [&](int64_t i) {
        return i >= 0 ? x[first + i * channels] : fresh ? 0 : history[(past + i) * channels];
    };
    for (int begin = blockIdx.x * stretch; begin < min(length, (blockIdx.x + 1) * stretch); begin += kConvTokens) {
        float sums[kConvTokens] = {};
        for (int j = 0; j <= past; ++j) {
            const float tap = conv.taps[channel * conv.length + j];
#pragma unroll
            for (int i = 0; i < kConvTokens; ++i) sums[i] += tap * input(min(begin + i, length - 1) - past + j);
        }
#pragma unroll
        for (int i = 0; i < kConvTokens; ++i)
            if (begin + i < length) out[first + static_cast<int64_t>(begin + i) * channels] = silu(sums[i]);
    }
    if (blockIdx.x == 0)
        for (int j = 0; j < past; ++j) history[j * channels] = input(length - past + j);
}

constexpr int kColumns = 32;  // of a head's state, in one block
constexpr int kParts = kThreads / kColumns, kQuads = kDeltaKeyDim / kParts / 4;
constexpr int kDeltaTokens = 32;  // staged at once

struct alignas(16) StagedToken {
    float q[kDeltaKeyDim], k[kDeltaKeyDim];  // normalized
    float v[kColumns];
    float beta, decay;
};

// One warp.
__device__ void stage_token(const DeltaArgs& args, int64_t token, float decay, float time_bias, StagedToken& staged) {
    const int lane = threadIdx.x % 32, head = blockIdx.y, keys = args.key_heads * args.key_dim;
    const int key_head = args.tiled ? head % args.key_heads : head / (args.value_heads / args.key_heads);
    const float* row = args.qkv + token * (2 * keys + args.value_heads * args.value_dim);
    const int column = blockIdx.x * kColumns + lane;
    const float v = column < args.value_dim ? __ldcg(row + 2 * keys + head * args.value_dim + column) : 0;
    const float b = __ldcg(args.b + token * args.value_heads + head),
                a = __ldcg(args.a + token * args.value_heads + head);
    float q[kDeltaKeyDim / 32], k[kDeltaKeyDim / 32], q_squares = 0, k_squares = 0;
#pragma unroll
    for (int j = 0; j < kDeltaKeyDim / 32; ++j) {
        const int i = lane + 32 * j;
        q[j] = i < args.key_dim ? __ldcg(row + key_head * args.key_dim + i) : 0;
        k[j] = i < args.key_dim ? __ldcg(row + keys + key_head * args.key_dim + i) : 0;
        q_squares += q[j] * q[j], k_squares += k[j] * k[j];
    }
    const float q_scale = rsqrtf((warp_sum(q_squares) + 1e-6F) * args.key_dim),
                k_scale = rsqrtf(warp_sum(k_squares) + 1e-6F);
#pragma unroll
    for (int j = 0; j < kDeltaKeyDim / 32; ++j)
        staged.q[lane + 32 * j] = q[j] * q_scale, staged.k[lane + 32 * j] = k[j] * k_scale;
    staged.v[lane] = v;
    if (lane == 0) staged.beta = sigmoid(b), staged.decay = expf(decay * softplus(a + time_bias));
}

__device__ float dot(const float4& a, const float4& b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// Token by token, with the state in registers: it is read and written once per run. Columns of a state are independent,
// so a head is spread over several blocks, and a column over eight lanes. Grid: (columns, value head, run).
__global__ void __launch_bounds__(kThreads) delta_rule(const __grid_constant__ DeltaArgs args) {
    extern __shared__ StagedToken staged[];
    release_next_kernel();
    const RunInfo& run = args.runs[blockIdx.z];
    const int length = run.length, first_token = run.first_token;
    const int head = blockIdx.y, part = threadIdx.x % kParts, local = threadIdx.x / kParts,
              column = blockIdx.x * kColumns + local;
    const bool real = column < args.value_dim;
    const float decay = args.decay[head], time_bias = args.time_bias[head];
    // No other kernel of this step touches the state, so it can be read before the wait.
    auto* stored =
        reinterpret_cast<float4*>(args.state) +
        ((static_cast<int64_t>(run.slot) * args.value_heads + head) * args.value_dim + column) * (kDeltaKeyDim / 4) +
        part;
    float4 state[kQuads];
#pragma unroll
    for (int j = 0; j < kQuads; ++j) state[j] = real && run.start > 0 ? __ldcg(stored + j * kParts) : float4{};
    await_inputs();

    for (int begin = 0; begin < length; begin += kDeltaTokens) {
        const int count = min(kDeltaTokens, length - begin);
        if (begin) __syncthreads();
        for (int i = threadIdx.x / 32; i < count; i += kThreads / 32)
            stage_token(args, first_token + begin + i, decay, time_bias, staged[i]);
        __syncthreads();
        float* out =
            args.out + (static_cast<int64_t>(first_token + begin) * args.value_heads + head) * args.value_dim + column;
#pragma unroll 2
        for (int i = 0; i < count; ++i) {
            const StagedToken& token = staged[i];
            float4 k[kQuads];
            float remembered = 0, read = 0;
#pragma unroll
            for (int j = 0; j < kQuads; ++j) {
                k[j] = reinterpret_cast<const float4*>(token.k)[j * kParts + part];
                remembered += dot(state[j], k[j]);
            }
            const float keep = token.decay,
                        update = token.beta * (token.v[local] - keep * warp_sum<kParts>(remembered));
#pragma unroll
            for (int j = 0; j < kQuads; ++j) {
                float4& s = state[j];
                s = {s.x * keep + k[j].x * update, s.y * keep + k[j].y * update, s.z * keep + k[j].z * update,
                     s.w * keep + k[j].w * update};
                read += dot(s, reinterpret_cast<const float4*>(token.q)[j * kParts + part]);
            }
            read = warp_sum<kParts>(read);
            if (real && part == 0) out[i * args.value_heads * args.value_dim] = read;
        }
    }
#pragma unroll
    for (int j = 0; j < kQuads; ++j)
        if (real) stored[j * kParts] = state[j];
}

}  // namespace

void launch_convolution(const Stream& stream, const float* x, const ConvView& conv, int channels, const RunInfo* runs,
                        int run_count, int longest_run, float* out) {
    const int stretch = blocks_for(conv.length, kConvTokens) * kConvTokens;
    const dim3 grid(blocks_for(longest_run, stretch), blocks_for(channels, kThreads), run_count);
    launch<convolution>(stream, grid, kThreads, 0, x, conv, channels, runs, stretch, out);
}

void launch_delta_rule(const Stream& stream, const DeltaArgs& args, int run_count, int longest_run) {
    const dim3 grid(blocks_for(args.value_dim, kColumns), args.value_heads, run_count);
    launch<delta_rule>(stream, grid, kThreads, min(longest_run, kDeltaTokens) * sizeof(StagedToken), args);
}

}  // namespace kerf::cuda
