// op::CausalConv, where it is no epilogue of a GEMV, and op::PreviousRow.
#include "ggml/cuda/recurrent/chunks.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kUsualLength = 4;  // what every published model has

// A thread's chunk of a run, for the neighbouring channels of one `Value`. Only the first chunk reaches back into the
// history, and it also writes the new one, so chunks are at least as long as the history. Grid: (chunk, channels).
template <class Value>
class ChunkOfChannels {
public:
    static constexpr int kWidth = sizeof(Value) / sizeof(float);

    __device__ __forceinline__ ChunkOfChannels(const float* x, const ConvView& conv, int channels, const Chunk& chunk)
        : channel(kWidth * (blockIdx.y * kThreads + threadIdx.x)),
          begin(chunk.begin),
          length(chunk.run->length),
          channels_(channels),
          past_(conv.length - 1),
          drafts_(chunk.run->drafts),
          fresh_(chunk.run->start == 0),
          first_(int64_t{chunk.run->first_token} * channels + channel),
          x_(x + first_),
          history_(conv.history + int64_t{chunk.run->slot} * past_ * channels + channel),
          log_(conv.log + int64_t{chunk.run->first_draft} * channels + channel) {}

    __device__ __forceinline__ bool empty() const { return channel >= channels_ || begin >= length; }

    // Of the run's token i, which may be in the history. Zeros past the run's end.
    __device__ __forceinline__ Value input(int i) const {
        const float* from = (i >= 0 ? x_ : history_ + past_ * channels_) + int64_t{i} * channels_;
        const bool present = i < length && (i >= 0 || !fresh_);
        if constexpr (kWidth == 1) {
            return load_if(present, from);
        } else {
            return load_quad_if(present, from);
        }
    }

    __device__ __forceinline__ void write(float* out, int i, const Value& y) const { row(out + first_, i) = y; }
    __device__ __forceinline__ void remember(int j, const Value& x) const { row(history_, j) = x; }

    // By the first chunk, before the history is overwritten.
    __device__ __forceinline__ void log_drafts() const {
#pragma unroll 1
        for (int i = 0; i < drafts_ && past_ > 0; ++i) row(log_, i) = input(length - drafts_ + i - past_);
    }

    const int channel, begin, length;

private:
    __device__ __forceinline__ Value& row(float* first, int64_t i) const {
        return *reinterpret_cast<Value*>(first + i * channels_);
    }

    const int channels_, past_, drafts_;
    const bool fresh_;
    const int64_t first_;
    const float* x_;
    float *history_, *log_;
};

// For the usual length, and channels that are a multiple of 4. All of a thread's loads are in flight together.
template <int Tokens>
__global__ void __launch_bounds__(kThreads, 2)
    usual_convolution(const float* x, const ConvView conv, int channels, const RunList runs, float* out) {
    constexpr int kPast = kUsualLength - 1;
    static_assert(Tokens >= kPast);
    release_next_kernel();
    const ChunkOfChannels<float4> own(x, conv, channels, Chunk(runs, blockIdx.x, Tokens));
    if (own.empty()) return leave_idle();
    float4 taps[4], inputs[kPast + Tokens], last[kPast];
#pragma unroll
    for (int c = 0; c < 4; ++c) taps[c] = load_quad_if(true, conv.taps + (own.channel + c) * kUsualLength);
        // No other kernel of this step touches the history, so it can be read before the wait.
#pragma unroll
    for (int j = 0; kMayStartEarly && j < kPast; ++j) inputs[j] = own.input(own.begin == 0 ? j - kPast : own.length);
    await_inputs();
#pragma unroll
    for (int i = 0; i < kPast + Tokens; ++i)
        if (!kMayStartEarly || i >= kPast || own.begin > 0) inputs[i] = own.input(own.begin + i - kPast);
#pragma unroll
    for (int j = 0; j < kPast; ++j) last[j] = own.input(own.begin == 0 ? own.length - kPast + j : own.length);
#pragma unroll
    for (int i = 0; i < Tokens; ++i) {
        if (own.begin + i >= own.length) break;
        const auto y = [&](int c) {
            const auto at = [&](int j) { return (&inputs[i + j].x)[c]; };
            return silu(taps[c].x * at(0) + taps[c].y * at(1) + taps[c].z * at(2) + taps[c].w * at(3));
        };
        own.write(out, own.begin + i, {y(0), y(1), y(2), y(3)});
    }
    if (own.begin > 0) return;
    own.log_drafts();
#pragma unroll
    for (int j = 0; j < kPast; ++j) own.remember(j, last[j]);
}

__global__ void __launch_bounds__(kThreads)
    any_convolution(const float* x, const ConvView conv, int channels, const RunList runs, int chunk_size, float* out) {
    begin_kernel();
    const ChunkOfChannels<float> own(x, conv, channels, Chunk(runs, blockIdx.x, chunk_size));
    if (own.empty()) return;
    const int past = conv.length - 1;
    for (int i = own.begin; i < min(own.length, own.begin + chunk_size); ++i) {
        float sum = 0;
        for (int j = 0; j <= past; ++j) sum += conv.taps[own.channel * conv.length + j] * own.input(i - past + j);
        own.write(out, i, silu(sum));
    }
    if (own.begin > 0) return;
    own.log_drafts();
    for (int j = 0; j < past; ++j) own.remember(j, own.input(own.length - past + j));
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
    const auto grid = [&](int tokens, int width) {
        return dim3(runs.chunk_numbers(tokens), blocks_for(channels, width * kThreads));
    };
    if (conv.length != kUsualLength || channels % 4)
        return launch<any_convolution>(stream, grid(conv.length, 1), kThreads, 0, x, conv, channels, runs, conv.length,
                                       out);
    // Short chunks have less latency, and long ones read fewer tokens twice.
    constexpr int kShort = 4, kLong = 12, kMostShortTokens = 256;
    runs.tokens <= kMostShortTokens
        ? launch<usual_convolution<kShort>>(stream, grid(kShort, 4), kThreads, 0, x, conv, channels, runs, out)
        : launch<usual_convolution<kLong>>(stream, grid(kLong, 4), kThreads, 0, x, conv, channels, runs, out);
}

void launch_previous_row(const Stream& stream, const float* x, const ConvView& state, int width,
                         const TokenInfo* tokens, int count, float* out) {
    launch<previous_row>(stream, dim3(count, blocks_for(width, kThreads)), kThreads, 0, x, state, width, tokens, out);
}

}  // namespace kerf::cuda
