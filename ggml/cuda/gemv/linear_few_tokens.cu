// op::Linear for a few tokens, with its prologue and epilogue. few_tokens.cuh does the multiplying.
#include "ggml/cuda/gemv/few_tokens.cuh"

namespace kerf::cuda {
namespace {

constexpr int kStagingWarps = 4, kJoinThreads = 512;

__device__ float convolve(const ConvView& conv, const TokenInfo& token, int channel, int channels, float x) {
    float* history = conv.history + static_cast<int64_t>(token.slot) * (conv.length - 1) * channels + channel;
    const float* taps = conv.taps + channel * conv.length;
    if (conv.length == 4) {  // what every published model has: all loads are issued before the first store
        const float4 tap = *reinterpret_cast<const float4*>(taps);
        float past[3];
#pragma unroll
        for (int j = 0; j < 3; ++j) past[j] = token.position ? history[j * channels] : 0;
        history[0] = past[1], history[channels] = past[2], history[2 * channels] = x;
        return silu(tap.x * past[0] + tap.y * past[1] + tap.z * past[2] + tap.w * x);
    }
    float sum = 0;
#pragma unroll 1
    for (int j = 0; j < conv.length; ++j) {
        const float value = j == conv.length - 1 ? x : token.position ? history[j * channels] : 0;
        sum += taps[j] * value;
        if (j > 0) history[(j - 1) * channels] = value;
    }
    return silu(sum);
}

// A block takes some tiles of one part, or of both parts of a pair, and one window of their columns.
class LinearBlock {
public:
    __device__ __forceinline__ LinearBlock(const LinearArgs& args, int number)
        : args_(args),
          number_(number),
          index_(args.parts.index_of(number)),
          patch_(part().matrix.rows, number - part().first_block, part().tiles_per_block) {}

    __device__ __forceinline__ int jobs() const { return args_.parts.paired ? 2 : 1; }
    __device__ __forceinline__ const Patch& patch() const { return patch_; }
    __device__ __forceinline__ const Matrix& matrix(int job) const { return args_.parts.all[index_ + job].matrix; }

    // They come from DRAM, and would otherwise be waited for on the critical path.
    __device__ __forceinline__ void prefetch_convolution(const TokenInfo& token) const {
        const ConvView& conv = part().conv;
        const int past = conv.length - 1, width = part().matrix.rows;
        for (int row = patch_.first_row + 4 * lane(); conv.taps && row < patch_.first_row + patch_.rows; row += 128) {
            prefetch(conv.taps + row * conv.length);
#pragma unroll 1
            for (int j = 0; j < past; ++j) prefetch(conv.history + (int64_t{token.slot} * past + j) * width + row);
        }
    }

    // That of the first token, for the row with this thread's number.
    __device__ __forceinline__ float first_residual() const {
        return args_.residual && threadIdx.x < patch_.rows ? __ldcg(args_.residual + patch_.first_row + threadIdx.x)
                                                           : 0;
    }

    // `product(job, row, token)` includes the norm and the bias.
    template <class Product>
    __device__ __forceinline__ void finish(const TokenInfo* infos, float first_residual, Product product) const {
        // A convolution needs a sequence's tokens in order, so one thread takes them all.
        const ConvView& conv = part().conv;
        const bool serial = conv.taps && args_.in_order;
        const int tokens = args_.block.tokens, per_thread = serial ? tokens : 1, width = part().matrix.rows;
#pragma unroll 1
        for (int item = threadIdx.x; item < patch_.rows * (serial ? 1 : tokens); item += blockDim.x) {
            const int first = item < patch_.rows ? 0 : quotient(item, patch_.rows), row = item - first * patch_.rows;
#pragma unroll 1
            for (int token = first; token < first + per_thread; ++token) {
                const int at = token * width + patch_.first_row + row;
                const bool held = token == 0 && row == threadIdx.x;
                const float residual = held || !args_.residual ? first_residual : __ldcg(args_.residual + at);
                float y = product(0, row, token);
                if (args_.parts.paired) y = args_.parts.pair(y, product(1, row, token));
                if (conv.taps) y = convolve(conv, infos[token], patch_.first_row + row, width, y);
                part().out[at] = y + residual;
            }
        }
    }

    // What the block leaves for one window and token: its sums of each job, and then the input's squares.
    __device__ __forceinline__ float* window_sums(int window, int token) const {
        return args_.window_sums +
               (int64_t{number_ * args_.windows + window} * args_.block.tokens + token) * args_.window_floats();
    }

private:
    __device__ __forceinline__ const LinearPart& part() const { return args_.parts.all[index_]; }

    const LinearArgs& args_;
    const int number_, index_;
    const Patch patch_;
};

// A warp per segment and token.
__global__ void __launch_bounds__(32 * kStagingWarps)
    stage_input(const __grid_constant__ LinearArgs args, int segments) {
    release_next_kernel();
    Stager(args.input, args.parts.all[0].matrix, 0, segments, args.block.tokens, args.input.width)
        .run(args.input.x, blockIdx.x * kStagingWarps + warp(), gridDim.x * kStagingWarps, args.staged, [] {});
}

// Grid: (window, patch), flattened.
__global__ void __launch_bounds__(kMatvecMaxThreads, 1) linear_matvec(const __grid_constant__ LinearArgs args) {
    __shared__ TokenInfo tokens[kDecodeTokens];
    release_next_kernel();
    const int number = args.windows == 1 ? blockIdx.x : quotient(blockIdx.x, args.windows),
              window = blockIdx.x - number * args.windows;
    const LinearBlock block(args, number);
    const Member member(args.block);
    const Matrix& matrix = block.matrix(member.job);
    Strips strips(args.block, member, block.patch());
    strips.divide(matrix, window);
    strips.start_loading(matrix);
    for (int token = args.block.warps - 1 - member.warp; args.tokens && token < args.block.tokens;
         token += args.block.warps) {
        const TokenInfo info = args.tokens[token];
        if (lane() == 0) tokens[token] = info;
        block.prefetch_convolution(info);
    }
    await_inputs();
    const float residual = block.first_residual();
    args.staged ? strips.copy_staged(args.staged, window) : strips.stage(args.input, matrix, args.input.x, window);
    strips.multiply(args.input.norm.gain);
    if (args.windows == 1)
        return block.finish(tokens, residual, [&](int job, int row, int token) {
            return strips.sum(job, row, token) * norm_scale(args.input, strips.squares(token)) + strips.bias(job, row);
        });

    const int rows = block.patch().rows, sums = block.jobs() * rows;
    for (int item = threadIdx.x; item < (sums + 1) * args.block.tokens; item += blockDim.x) {
        const int token = quotient(item, sums + 1), i = item - token * (sums + 1);
        block.window_sums(window, token)[i] =
            i < sums ? strips.sum(i >= rows, i < rows ? i : i - rows, token) : strips.squares(token);
    }
}

__global__ void __launch_bounds__(kJoinThreads) join_windows(const __grid_constant__ LinearArgs args) {
    release_next_kernel();
    const LinearBlock block(args, blockIdx.x);
    const Patch& patch = block.patch();
    await_inputs();
    block.finish(args.tokens, block.first_residual(), [&](int job, int row, int token) {
        float sum = 0, squares = 0;
#pragma unroll 4
        for (int window = 0; window < args.windows; ++window) {
            const float* sums = block.window_sums(window, token);
            sum += __ldcg(sums + job * patch.rows + row), squares += __ldcg(sums + block.jobs() * patch.rows);
        }
        const float* bias = block.matrix(job).bias;
        return sum * norm_scale(args.input, squares) + (bias ? bias[patch.first_row + row] : 0);
    });
}

}  // namespace

void launch_linear_matvec(const Stream& stream, const LinearArgs& args) {
    const int segments = blocks_for(args.parts.all[0].matrix.steps, kSegmentSteps);
    if (args.staged)
        launch<stage_input>(stream, blocks_for(segments * args.block.tokens, kStagingWarps), 32 * kStagingWarps, 0,
                            args, segments);
    launch<linear_matvec>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
    if (args.windows > 1) launch<join_windows>(stream, args.patches, kJoinThreads, 0, args);
}

}  // namespace kerf::cuda
