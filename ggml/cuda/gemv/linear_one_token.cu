// op::Linear for one token, with its prologue and epilogue. one_token.cuh does the multiplying.
#include "ggml/cuda/gemv/one_token.cuh"

namespace kerf::cuda {
namespace {

// What one channel's convolution needs.
struct alignas(16) Channel {
    float taps[kFusedTaps], past[kFusedTaps - 1];
    int slot;
};
static_assert(sizeof(Channel) == kChannelBytes && kFusedTaps == 4);

// A block takes some tiles of one part, or of both parts of a pair.
__global__ void __launch_bounds__(kGemvMaxThreads, 1)
    one_token_linear(const __grid_constant__ OneTokenLinearArgs args) {
    fetch_arguments(args);
    const int index = args.parts.index_of(blockIdx.x);
    const LinearPart& part = args.parts.all[index];
    const int width = part.matrix.rows;
    const RowRange range(width, blockIdx.x - part.first_block, part.tiles_per_block);
    const WarpRole role(args.block);
    const Matrix& matrix = args.parts.all[index + role.matrix_index].matrix;
    OneTokenGemv gemv(args.block, role, range, false);
    gemv.divide(matrix);
    Channel* const channels = shared_at<Channel>(args.block.extra_at);
    const auto history_of = [&](int slot, int row) {
        return part.conv.history + int64_t{slot} * (kFusedTaps - 1) * width + range.first_row + row;
    };
    if (!role.scouts) {
        gemv.start_loading(matrix);
        gemv.for_own_rows([&](int row) {
            gemv.clear(row);
            gemv.fetch_terms(matrix, row);
            if (!part.conv.taps) return;
            // No other kernel of this step touches the history, so it can be read before the wait.
            Channel& channel = channels[row];
            copy_async(channel.taps, part.conv.taps + (range.first_row + row) * kFusedTaps);
            const bool fresh = args.token->position == 0;
            const float* history = history_of(channel.slot = args.token->slot, row);
#pragma unroll
            for (int j = 0; j < kFusedTaps - 1; ++j) copy_float_async(&channel.past[j], history + j * width, !fresh);
        });
        gemv.prepare(args.input, matrix, args.input.x);
        // Any sooner, and the next kernel's blocks would crowd onto the multiprocessors that the last one left first.
        // A sum that follows also relies on it (watched_parts.h).
        release_next_kernel();
        if (args.residual)
            gemv.for_own_rows([&](int row) {
                copy_float_async(&gemv.terms(role.matrix_index, row).residual, args.residual + range.first_row + row,
                                 true);
            });
    }
    gemv.multiply(args.input, args.upcoming);

    const float norm = gemv.norm(args.input);
#pragma unroll 1
    for (int row = gemv.thread(); row < range.rows; row += args.block.working_threads()) {
        float y = gemv.result(0, row, norm);
        if (args.parts.paired) y = args.parts.pair(y, gemv.result(1, row, norm));
        if (part.conv.taps) {
            const Channel channel = channels[row];
            float* history = history_of(channel.slot, row);
            if (!role.scouts) {
                history[0] = channel.past[1];
                history[width] = channel.past[2];
                history[2 * width] = y;
            }
            y = silu(channel.taps[0] * channel.past[0] + channel.taps[1] * channel.past[1] +
                     channel.taps[2] * channel.past[2] + channel.taps[3] * y);
        }
        store_if(!role.scouts, part.out + range.first_row + row, args.residual ? y + gemv.terms(0, row).residual : y);
    }
}

}  // namespace

void launch_one_token_linear(const Stream& stream, const OneTokenLinearArgs& args) {
    launch<one_token_linear>(stream, args.block.blocks, args.block.threads(), args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
