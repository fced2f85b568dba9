// op::Linear for a few tokens, with its prologue and epilogue. few_tokens.cuh does the multiplying.
#include "ggml/cuda/gemv/convolution.cuh"
#include "ggml/cuda/gemv/few_tokens.cuh"

namespace kerf::cuda {
namespace {

constexpr int kPreparingWarps = 4, kReduceThreads = 512;

// A block takes some tiles of one part, or of both parts of a pair, and one split of their K.
class LinearBlock {
public:
    __device__ __forceinline__ LinearBlock(const FewTokensLinearArgs& args, int number, int threads, bool scouts)
        : args_(args),
          threads_(threads),
          scouts_(scouts),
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
        const int past = kFusedTaps - 1, width = part().matrix.rows;
        if (token.slot == kNoSlot) return;
        for (int row = range_.first_row + 4 * lane(); conv.taps && row < range_.first_row + range_.rows; row += 128) {
            prefetch(conv.taps + row * kFusedTaps);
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
        const auto result = [&](int row, int token) {
            const float y = product(0, row, token);
            return args_.parts.paired ? args_.parts.pair(y, product(1, row, token)) : y;
        };
        if (part().conv.taps) return convolve(infos, result);
#pragma unroll 1
        for (int item = thread(); item < range_.rows * args_.block.tokens; item += threads_) {
            const int token = item < range_.rows ? 0 : quotient(item, range_.rows), row = item - token * range_.rows;
            const int at = token * part().matrix.rows + range_.first_row + row;
            const float residual = item == thread() || !args_.residual ? first_residual : __ldcg(args_.residual + at);
            store_if(!scouts_, part().out + at, result(row, token) + residual);
            if (scouts_) return;
        }
    }

    // What the block leaves for one split of K and one token: its sums of each matrix, and then the input's squares.
    __device__ __forceinline__ float* split_sums(int k_split, int token) const {
        return args_.split_sums +
               (int64_t{number_ * args_.k_splits + k_split} * args_.block.tokens + token) * args_.split_floats();
    }

private:
    __device__ __forceinline__ const LinearPart& part() const { return args_.parts.all[index_]; }
    __device__ __forceinline__ int thread() const { return scouts_ ? lane() : threadIdx.x; }

    // A row's tokens have 2, 4, 8 or 16 neighbouring lanes. A convolution never has a residual.
    template <class Result>
    __device__ __forceinline__ void convolve(const TokenInfo* infos, Result result) const {
        const int tokens = args_.block.tokens, shift = 32 - __clz((tokens - 1) | 1), width = part().matrix.rows;
        const int place = lane() & ((1 << shift) - 1), token = min(place, tokens - 1);
        const TokenInfo info = infos[token];
        const int earlier = min(__clz(__ballot_sync(kWholeWarp, info.later == 0) << 1 << (31 - lane())), place);
#pragma unroll 1
        for (int item = thread(); item - lane() < range_.rows << shift; item += threads_) {
            const int row = min(item >> shift, range_.rows - 1), channel = range_.first_row + row;
            const bool real = !scouts_ && place == token && row == item >> shift;
            TokenConvolution convolution(part().conv, channel, width, info, earlier, real && info.slot != kNoSlot);
            store_if(real, part().out + token * width + channel, convolution(result(row, token)));
            if (scouts_) return;
        }
    }

    const FewTokensLinearArgs& args_;
    const int threads_;
    const bool scouts_;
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
template <int Eights>
__global__ void __launch_bounds__(Eights == 1 ? kGemvMaxThreads : 32 * (kFewTokensWarps + 1), 1)
    few_tokens_linear(const __grid_constant__ FewTokensLinearArgs args) {
    __shared__ TokenInfo tokens[Eights == 1 ? kGemvTokens : kMostDenseGemvTokens];
    fetch_arguments(args);
    const int number = args.k_splits == 1 ? blockIdx.x : quotient(blockIdx.x, args.k_splits),
              k_split = blockIdx.x - number * args.k_splits;
    const WarpRole role(args.block);
    const LinearBlock block(args, number, args.block.working_threads(), role.scouts);
    const Matrix& matrix = block.matrix(role.matrix_index);
    FewTokensGemv<Eights> gemv(args.block, role, block.range());
    gemv.divide(matrix, k_split);
    float residual = 0;
    if (!role.scouts) {
        gemv.start_loading(matrix);
        for (int token = args.block.warps - 1 - role.warp; args.tokens && token < args.block.tokens;
             token += args.block.warps) {
            const TokenInfo info = args.tokens[token];
            if (lane() == 0) tokens[token] = info;
            block.prefetch_convolution(info);
        }
        await_inputs();
        release_next_kernel();  // no sooner, as in linear_one_token.cu
        residual = block.first_residual();
        args.prepared ? gemv.copy_prepared(args.prepared, k_split)
                      : gemv.prepare(args.input, matrix, args.input.x, k_split);
    }
    gemv.multiply(args.input.norm.gain, args.upcoming);
    if (args.k_splits == 1)
        return block.finish(tokens, residual, [&](int matrix_index, int row, int token) {
            return gemv.sum(matrix_index, row, token) * norm_scale(args.input, gemv.squares(token)) +
                   gemv.bias(matrix_index, row);
        });

    if (role.scouts) return;
    const int rows = block.range().rows, sums = block.matrices() * rows;
    for (int item = threadIdx.x; item < (sums + 1) * args.block.tokens; item += args.block.working_threads()) {
        const int token = quotient(item, sums + 1), i = item - token * (sums + 1);
        block.split_sums(k_split, token)[i] =
            i < sums ? gemv.sum(i >= rows, i < rows ? i : i - rows, token) : gemv.squares(token);
    }
}

__global__ void __launch_bounds__(kReduceThreads) reduce_splits(const __grid_constant__ FewTokensLinearArgs args) {
    release_next_kernel();
    const LinearBlock block(args, blockIdx.x, kReduceThreads, false);
    const RowRange& range = block.range();
    await_inputs();
    block.finish(args.tokens, block.first_residual(), [&](int matrix_index, int row, int token) {
        float sum = 0, squares = 0;
#pragma unroll 4
        for (int k_split = 0; k_split < args.k_splits; ++k_split) {
            const float* sums = block.split_sums(k_split, token);
            sum += __ldcg(sums + matrix_index * range.rows + row);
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
    const FewTokensLayout& block = args.block;
    block.tokens <= kGemvTokens
        ? launch<few_tokens_linear<1>>(stream, block.blocks, block.threads(), block.shared_bytes, args)
        : launch<few_tokens_linear<2>>(stream, block.blocks, block.threads(), block.shared_bytes, args);
    if (args.k_splits > 1) launch<reduce_splits>(stream, args.ranges, kReduceThreads, 0, args);
}

}  // namespace kerf::cuda
