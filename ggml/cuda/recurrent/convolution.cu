// op::CausalConv, where it is no epilogue of a GEMV, and op::PreviousRow.
#include "ggml/cuda/recurrent/chunks.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256, kTokens = 16;
constexpr int kUsualLength = 4;  // what every published model has

// A thread takes one channel over a chunk of a run. Only the first chunk reaches back into the history, and it also
// writes the new one, so chunks are at least as long as the history. Grid: (chunk, channels).
__global__ void __launch_bounds__(kThreads, 3)
    convolution(const float* x, const ConvView conv, int channels, const RunList runs, int chunk_size, float* out) {
    release_next_kernel();
    const Chunk chunk(runs, blockIdx.x, chunk_size);
    const RunInfo& run = *chunk.run;
    const int channel = blockIdx.y * kThreads + threadIdx.x, past = conv.length - 1, length = run.length;
    if (channel >= channels || chunk.begin >= length) return await_inputs();
    const bool fresh = run.start == 0;
    const int64_t first = int64_t{run.first_token} * channels + channel;
    const float* taps = conv.taps + channel * conv.length;
    float* history = conv.history + int64_t{run.slot} * past * channels + channel;
    const auto input = [&](int i) {
        const float* from = i >= 0 ? x + first : history + past * channels;
        return load_if(i < length && (i >= 0 || !fresh), from + int64_t{i} * channels);
    };
    const auto write = [&](int begin, const float(&sums)[kTokens]) {
#pragma unroll
        for (int i = 0; i < kTokens; ++i)
            if (begin + i < length) out[first + int64_t{begin + i} * channels] = silu(sums[i]);
    };
    const auto log_drafts = [&] {  // before the history is overwritten
        if (chunk.begin > 0 || past == 0) return;
#pragma unroll 1
        for (int i = 0; i < run.drafts; ++i)
            conv.log[int64_t{run.first_draft + i} * channels + channel] = input(length - run.drafts + i - past);
    };

    if (conv.length == kUsualLength) {
        constexpr int kPast = kUsualLength - 1;
        const float4 tap = *reinterpret_cast<const float4*>(taps);
        await_inputs();
        float inputs[kTokens + kPast], last[kPast], sums[kTokens];
#pragma unroll
        for (int i = 0; i < kTokens + kPast; ++i) inputs[i] = input(chunk.begin + i - kPast);
#pragma unroll
        for (int j = 0; j < kPast; ++j) last[j] = input(chunk.begin == 0 ? length - kPast + j : length);
#pragma unroll
        for (int i = 0; i < kTokens; ++i)
            sums[i] = tap.x * inputs[i] + tap.y * inputs[i + 1] + tap.z * inputs[i + 2] + tap.w * inputs[i + 3];
        write(chunk.begin, sums);
        log_drafts();
#pragma unroll
        for (int j = 0; j < kPast; ++j)
            if (chunk.begin == 0) history[j * channels] = last[j];
        return;
    }

    await_inputs();
    for (int begin = chunk.begin; begin < min(length, chunk.begin + chunk_size); begin += kTokens) {
        float sums[kTokens] = {};
#pragma unroll 1
        for (int j = 0; j <= past; ++j) {
#pragma unroll
            for (int i = 0; i < kTokens; ++i) sums[i] += taps[j] * input(begin + i - past + j);
        }
        write(begin, sums);
    }
    log_drafts();
    for (int j = 0; j < past && chunk.begin == 0; ++j) history[j * channels] = input(length - past + j);
}

// The block of a run's first token both reads the history and replaces it. Grid: (token, columns).
__global__ void __launch_bounds__(kThreads)
    previous_row(const float* x, const ConvView state, int width, const TokenInfo* tokens, float* out) {
    release_next_kernel();
    const int column = blockIdx.y * kThreads + threadIdx.x;
    const TokenInfo token = tokens[blockIdx.x];
    const bool leads = blockIdx.x == 0 || tokens[blockIdx.x - 1].later == 0;
    await_inputs();
    if (column >= width) return;
    const int64_t at = int64_t{blockIdx.x} * width + column;
    float previous = leads ? 0 : x[at - width];
    if (leads && token.slot != kNoSlot) {
        float& history = state.history[int64_t{token.slot} * width + column];
        if (token.position > 0) previous = history;
        history = x[at + int64_t{token.later} * width];
    }
    if (token.draft != kNoDraft) state.log[int64_t{token.draft} * width + column] = previous;
    out[at] = previous;
}

}  // namespace

void launch_convolution(const Stream& stream, const float* x, const ConvView& conv, int channels, const RunList& runs,
                        float* out) {
    const int chunk_size = blocks_for(conv.length, kTokens) * kTokens;
    const dim3 grid(runs.chunk_numbers(chunk_size), blocks_for(channels, kThreads));
    launch<convolution>(stream, grid, kThreads, 0, x, conv, channels, runs, chunk_size, out);
}

void launch_previous_row(const Stream& stream, const float* x, const ConvView& state, int width,
                         const TokenInfo* tokens, int count, float* out) {
    launch<previous_row>(stream, dim3(count, blocks_for(width, kThreads)), kThreads, 0, x, state, width, tokens, out);
}

}  // namespace kerf::cuda
