// op::CausalConv, where it is no epilogue of a GEMV.
#include "ggml/cuda/recurrent/chunks.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256, kTokens = 16;
constexpr int kUsualLength = 4;  // what every published model has

// A thread takes one channel over a chunk of a run. Only the first chunk reaches back into the history, and it also
// writes the new one, so chunks are at least as long as the history. Grid: (chunk, channels).
__global__ void __launch_bounds__(kThreads)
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
    const auto input = [&](int64_t i) {
        return i >= length ? 0 : i >= 0 ? x[first + i * channels] : fresh ? 0 : history[(past + i) * channels];
    };
    const auto write = [&](int begin, const float(&sums)[kTokens]) {
#pragma unroll
        for (int i = 0; i < kTokens; ++i)
            if (begin + i < length) out[first + int64_t{begin + i} * channels] = silu(sums[i]);
    };

    if (conv.length == kUsualLength) {
        constexpr int kPast = kUsualLength - 1;
        const float4 tap = *reinterpret_cast<const float4*>(taps);
        await_inputs();
        float inputs[kTokens + kPast], last[kPast], sums[kTokens];
#pragma unroll
        for (int i = 0; i < kTokens + kPast; ++i) inputs[i] = input(chunk.begin + i - kPast);
#pragma unroll
        for (int j = 0; j < kPast; ++j) last[j] = chunk.begin == 0 ? input(length - kPast + j) : 0;
#pragma unroll
        for (int i = 0; i < kTokens; ++i)
            sums[i] = tap.x * inputs[i] + tap.y * inputs[i + 1] + tap.z * inputs[i + 2] + tap.w * inputs[i + 3];
        write(chunk.begin, sums);
#pragma unroll
        for (int j = 0; j < kPast; ++j)
            if (chunk.begin == 0) history[j * channels] = last[j];
        return;
    }

    await_inputs();
    for (int begin = chunk.begin; begin < min(length, chunk.begin + chunk_size); begin += kTokens) {
        float sums[kTokens] = {};
        for (int j = 0; j <= past; ++j) {
#pragma unroll
            for (int i = 0; i < kTokens; ++i) sums[i] += taps[j] * input(begin + i - past + j);
        }
        write(begin, sums);
    }
    for (int j = 0; j < past && chunk.begin == 0; ++j) history[j * channels] = input(length - past + j);
}

}  // namespace

void launch_convolution(const Stream& stream, const float* x, const ConvView& conv, int channels, const RunList& runs,
                        float* out) {
    const int chunk_size = blocks_for(conv.length, kTokens) * kTokens;
    const dim3 grid(runs.chunk_numbers(chunk_size), blocks_for(channels, kThreads));
    launch<convolution>(stream, grid, kThreads, 0, x, conv, channels, runs, chunk_size, out);
}

}  // namespace kerf::cuda
