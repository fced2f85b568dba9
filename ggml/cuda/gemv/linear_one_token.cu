// op::Linear for one token, with its prologue and epilogue. one_token.cuh does the multiplying.
#include "ggml/cuda/gemv/one_token.cuh"

namespace kerf::cuda {
namespace {

// What one channel's convolution needs.
struct alignas(16) Window {
    float taps[kSoloTaps], past[kSoloTaps - 1];
    int slot;
};
static_assert(sizeof(Window) == kSoloWindowBytes && kSoloTaps == 4);

// A block takes some tiles of one part, or of both parts of a pair.
__global__ void __launch_bounds__(kMatvecMaxThreads, 1) linear_solo(const __grid_constant__ SoloLinearArgs args) {
    const int index = args.parts.index_of(blockIdx.x);
    const LinearPart& part = args.parts.all[index];
    const int width = part.matrix.rows;
    const Patch patch(width, blockIdx.x - part.first_block, part.tiles_per_block);
    const Member member(args.block);
    const Matrix& matrix = args.parts.all[index + member.job].matrix;
    Solo solo(args.block, member, patch, false);
    solo.divide(matrix);
    solo.start_loading(matrix);
    Window* const windows = shared_at<Window>(args.block.extra_at);
    const auto history_of = [&](int slot, int row) {
        return part.conv.history + int64_t{slot} * (kSoloTaps - 1) * width + patch.first_row + row;
    };
    solo.for_own_rows([&](int row) {
        solo.clear(row);
        solo.fetch_terms(matrix, row);
        if (!part.conv.taps) return;
        // No other kernel of this step touches the history, so it can be read before the wait.
        Window& window = windows[row];
        copy_async(window.taps, part.conv.taps + (patch.first_row + row) * kSoloTaps);
        const bool fresh = args.token->position == 0;
        const float* history = history_of(window.slot = args.token->slot, row);
#pragma unroll
        for (int j = 0; j < kSoloTaps - 1; ++j) copy_float_async(&window.past[j], history + j * width, !fresh);
    });
    solo.stage(args.input, matrix, args.input.x);
    // Any sooner, and the next kernel's blocks would crowd onto the multiprocessors that the last one left first.
    release_next_kernel();
    if (args.residual)
        solo.for_own_rows([&](int row) {
            copy_float_async(&solo.terms(member.job, row).residual, args.residual + patch.first_row + row, true);
        });
    __syncthreads();
    solo.multiply(args.input);
    solo.finish(args.upcoming);

    const float norm = solo.norm(args.input);
#pragma unroll 1
    for (int row = threadIdx.x; row < patch.rows; row += blockDim.x) {
        float y = solo.result(0, row, norm);
        if (args.parts.paired) y = args.parts.pair(y, solo.result(1, row, norm));
        if (part.conv.taps) {
            const Window window = windows[row];
            float* history = history_of(window.slot, row);
            history[0] = window.past[1], history[width] = window.past[2], history[2 * width] = y;
            y = silu(window.taps[0] * window.past[0] + window.taps[1] * window.past[1] +
                     window.taps[2] * window.past[2] + window.taps[3] * y);
        }
        part.out[patch.first_row + row] = args.residual ? y + solo.terms(0, row).residual : y;
    }
}

}  // namespace

void launch_linear_solo(const Stream& stream, const SoloLinearArgs& args) {
    launch<linear_solo>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
