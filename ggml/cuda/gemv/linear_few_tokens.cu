// op::Linear for a few tokens, with its prologue and epilogue. few_tokens.cuh does the multiplying.
#include "ggml/cuda/gemv/few_tokens.cuh"

namespace kerf::cuda {
namespace {

constexpr int kPreparingWarps = 4, kReduceThreads = 512;

// One channel's convolution, for the tokens of a run in order. With the length that every published model has, the
// history stays in registers from the run's first token to its last, so no token waits for the one before to store it.
class ChannelConvolution {
public:
    __device__ __forceinline__ ChannelConvolution(const ConvView& conv, int channel, int channels)
        : conv_(conv), channel_(channel), channels_(channels) {}

    __device__ __forceinline__ void begin_run(const TokenInfo& token) {
        history_ = conv_.history + int64_t{token.slot} * (conv_.length - 1) * channels_ + channel_;
        if (conv_.length != kFusedTaps) return;
        tap_ = reinterpret_cast<const float4*>(conv_.taps)[channel_];
#pragma unroll
        for (int j = 0; j < kPast; ++j) past_[j] = token.position ? history_[j * channels_] : 0;
    }

    __device__ __forceinline__ float next(const TokenInfo& token, float x) {
        if (conv_.length != kFusedTaps) return next_in_memory(token, x);
        const float sum = tap_.x * past_[0] + tap_.y * past_[1] + tap_.z * past_[2] + tap_.w * x;
        log_oldest(token, past_[0]);
        past_[0] = past_[1], past_[1] = past_[2], past_[2] = x;
#pragma unroll
        for (int j = 0; j < kPast; ++j)
            if (token.later == 0) history_[j * channels_] = past_[j];
        return silu(sum);
    }

private:
    static constexpr int kPast = kFusedTaps - 1;
    static_assert(kFusedTaps == 4);

    __device__ __forceinline__ void log_oldest(const TokenInfo& token, float oldest) const {
        if (token.draft != kNoDraft) conv_.log[int64_t{token.draft} * channels_ + channel_] = oldest;
    }

    __device__ __forceinline__ float next_in_memory(const TokenInfo& token, float x) const {
        float sum = 0;
#pragma unroll 1
        for (int j = 0; j < conv_.length; ++j) {
            const float value = j == conv_.length - 1 ? x : token.position ? history_[j * channels_] : 0;
            sum += conv_.taps[channel_ * conv_.length + j] * value;
            if (j > 0) history_[(j - 1) * channels_] = value;
            if (j == 0 && conv_.length > 1) log_oldest(token, value);
        }
        return silu(sum);
    }

    const ConvView& conv_;
    const int channel_, channels_;
    float* history_ = nullptr;
    float4 tap_ = {};
    float past_[kPast] = {};
};

// A block takes some tiles of one part, or of both parts of a pair, and one split of their K.
class LinearBlock {
public:
    __device__ __forceinline__ LinearBlock(const FewTokensLinearArgs& args, int number)
        : args_(args),
          number_(number),
          index_(args.parts.index_of(number)),
          range_(part().matrix.rows, number - part().first_block, part().tiles_per_block) {}

    __device__ __forceinline__ int matrices() const { return args_.parts.paired ? 2 : 1; }
    __device__ __forceinline__ const RowRange& range() const { return range_; }
    __device__ __forceinline__ const Matrix& matrix(int matrix_index) const {
        return args_.parts.all[index_ + matrix_index].matrix;
    }

    // The taps and the history come from DRAM, and would otherwise be waited for on the critical path.
    __device__ __forceinline__ void prefetch_convolution(const TokenInfo& token) const {
        const ConvView& conv = part().conv;
        const int past = conv.length - 1, width = part().matrix.rows;
        for (int row = range_.first_row + 4 * lane(); conv.taps && row < range_.first_row + range_.rows; row += 128) {
            prefetch(conv.taps + row * conv.length);
#pragma unroll 1
            for (int j = 0; j < past; ++j) prefetch(conv.history + (int64_t{token.slot} * past + j) * width + row);
        }
    }

    // The residual of this thread's first result, loaded early because most threads have no other.
    __device__ __forceinline__ float first_residual() const {
        if (!args_.residual || threadIdx.x >= range_.rows * args_.block.tokens) return 0;
        const int token = quotient(threadIdx.x, range_.rows), row = threadIdx.x - token * range_.rows;
        return __ldcg(args_.residual + token * part().matrix.rows + range_.first_row + row);
    }

    // `product(matrix_index, row, token)` includes the norm and the bias.
    template <class Product>
    __device__ __forceinline__ void finish(const TokenInfo* infos, float first_residual, Product product) const {
        // A convolution needs a sequence's tokens in order, so one thread takes them all. It never has a residual.
        const ConvView& conv = part().conv;
        const bool serial = conv.taps && args_.in_order;
        const int tokens = args_.block.tokens, per_thread = serial ? tokens : 1, width = part().matrix.rows;
#pragma unroll 1
        for (int item = threadIdx.x; item < range_.rows * (serial ? 1 : tokens); item += blockDim.x) {
            const int first = item < range_.rows ? 0 : quotient(item, range_.rows), row = item - first * range_.rows;
            ChannelConvolution convolution(conv, range_.first_row + row, width);
#pragma unroll 1
            for (int token = first; token < first + per_thread; ++token) {
                const int at = token * width + range_.first_row + row;
                const bool held = item == threadIdx.x || !args_.residual;
                const float residual = held ? first_residual : __ldcg(args_.residual + at);
                if (conv.taps && (token == first || infos[token - 1].later == 0)) convolution.begin_run(infos[token]);
                float y = product(0, row, token);
                if (args_.parts.paired) y = args_.parts.pair(y, product(1, row, token));
                if (conv.taps) y = convolution.next(infos[token], y);
                part().out[at] = y + residual;
            }
        }
    }

    // What the block leaves for one split of K and one token: its sums of each matrix, and then the input's squares.
    __device__ __forceinline__ float* split_sums(int k_split, int token) const {
        return args_.split_sums +
               (int64_t{number_ * args_.k_splits + k_split} * args_.block.tokens + token) * args_.split_floats();
    }

private:
    __device__ __forceinline__ const LinearPart& part() const { return args_.parts.all[index_]; }

    const FewTokensLinearArgs& args_;
    const int number_, index_;
    const RowRange range_;
};

// A warp per segment and token.
__global__ void __launch_bounds__(32 * kPreparingWarps)
    prepare_input(const __grid_constant__ FewTokensLinearArgs args, int segments) {
    release_next_kernel();
    InputPreparer(args.input, args.parts.all[0].matrix, 0, segments, args.block.tokens)
        .run(args.input.x, blockIdx.x * kPreparingWarps + warp(), gridDim.x * kPreparingWarps, args.prepared, [] {});
}

// Grid: (split of K, row range), flattened.
__global__ void __launch_bounds__(kGemvMaxThreads, 1)
    few_tokens_linear(const __grid_constant__ FewTokensLinearArgs args) {
    __shared__ TokenInfo tokens[kGemvTokens];
    release_next_kernel();
    fetch_arguments(args);
    const int number = args.k_splits == 1 ? blockIdx.x : quotient(blockIdx.x, args.k_splits),
              k_split = blockIdx.x - number * args.k_splits;
    const LinearBlock block(args, number);
    const WarpRole role(args.block);
    const Matrix& matrix = block.matrix(role.matrix_index);
    FewTokensGemv gemv(args.block, role, block.range());
    gemv.divide(matrix, k_split);
    gemv.start_loading(matrix);
    for (int token = args.block.warps - 1 - role.warp; args.tokens && token < args.block.tokens;
         token += args.block.warps) {
        const TokenInfo info = args.tokens[token];
        if (lane() == 0) tokens[token] = info;
        block.prefetch_convolution(info);
    }
    await_inputs();
    const float residual = block.first_residual();
    args.prepared ? gemv.copy_prepared(args.prepared, k_split)
                  : gemv.prepare(args.input, matrix, args.input.x, k_split);
    gemv.multiply(args.input.norm.gain);
    if (args.k_splits == 1)
        return block.finish(tokens, residual, [&](int matrix_index, int row, int token) {
            return gemv.sum(matrix_index, row, token) * norm_scale(args.input, gemv.squares(token)) +
                   gemv.bias(matrix_index, row);
        });

    const int rows = block.range().rows, sums = block.matrices() * rows;
    for (int item = threadIdx.x; item < (sums + 1) * args.block.tokens; item += blockDim.x) {
        const int token = quotient(item, sums + 1), i = item - token * (sums + 1);
        block.split_sums(k_split, token)[i] =
            i < sums ? gemv.sum(i >= rows, i < rows ? i : i - rows, token) : gemv.squares(token);
    }
}

__global__ void __launch_bounds__(kReduceThreads) reduce_splits(const __grid_constant__ FewTokensLinearArgs args) {
    release_next_kernel();
    const LinearBlock block(args, blockIdx.x);
    const RowRange& range = block.range();
    await_inputs();
    block.finish(args.tokens, block.first_residual(), [&](int matrix_index, int row, int token) {
        float sum = 0, squares = 0;
#pragma unroll 4
        for (int k_split = 0; k_split < args.k_splits; ++k_split) {
            const float* sums = block.split_sums(k_split, token);
            sum += __ldcg(sums + matrix_index * range.rows + row),
                squares += __ldcg(sums + block.matrices() * range.rows);
        }
        const float* bias = block.matrix(matrix_index).bias;
        return sum * norm_scale(args.input, squares) + (bias ? bias[range.first_row + row] : 0);
    });
}

}  // namespace

void launch_few_tokens_linear(const Stream& stream, const FewTokensLinearArgs& args) {
    const int segments = blocks_for(args.parts.all[0].matrix.k_tiles, kSegmentKTiles);
    if (args.prepared)
        launch<prepare_input>(stream, blocks_for(segments * args.block.tokens, kPreparingWarps), 32 * kPreparingWarps,
                              0, args, segments);
    launch<few_tokens_linear>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
    if (args.k_splits > 1) launch<reduce_splits>(stream, args.ranges, kReduceThreads, 0, args);
}

}  // namespace kerf::cuda
