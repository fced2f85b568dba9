// op::Experts for a few tokens, in two kernels: the gates and ups, and then the downs. A token's choices are its routed
// experts, and then the shared one. The gates and ups of several tokens are in up_few_tokens.cu.
#include "ggml/cuda/gemv/one_token.cuh"
#include "ggml/cuda/moe/top_k.cuh"

namespace kerf::cuda {
namespace {

__device__ int published_expert(const ExpertArgs& args, int token, int choice) {
    return choice < args.route.count ? static_cast<int>(__ldcg(args.route.ids + token * args.route.count + choice))
                                     : args.route.experts;
}

__device__ __forceinline__ Matrix matrix_of(const ExpertArgs& args, int expert, int role) {
    return args.matrices.of(expert, expert == args.route.experts, role);
}

// experts_down reads the routing before its wait, to load its weights early. So it starts only once that is in memory.
__device__ void publish_routing(const ExpertArgs& args) {
    await_inputs();
    if (args.route.logits && warp() == 0) {
        WarpTopK(args.route, 0, shared_at<uint8_t>(args.block.extra_at)).publish();
        __threadfence();
    }
    __syncthreads();
    release_next_kernel();
}

// hidden[choice] = gating(gate x, up x). If the routing is still to be done, every block finds its own
// expert. Grid: a publisher; then (range, choice).
__global__ void __launch_bounds__(kMostRoutedInBlock + 32, 1) experts_up(const __grid_constant__ ExpertArgs args) {
    if (blockIdx.x == 0) return publish_routing(args);
    release_next_kernel();
    fetch_arguments(args);
    BlockTopK top_k(args.route, args.block);
    if (!kMayStartEarly && args.route.logits) top_k.load();
    const int index = quotient(blockIdx.x - 1, args.choices), choice = blockIdx.x - 1 - index * args.choices;
    const bool routed = choice < args.route.count, alike = routed && args.matrices.regular;
    const RowRange range(routed ? args.routed_hidden : args.shared_hidden, index, args.tiles_per_block);
    if (range.rows <= 0) return await_inputs();
    const WarpRole role(args.block);
    if (role.scouts && routed && !alike) return;  // the format is not yet known
    OneTokenGemv gemv(args.block, role, range, false);
    Matrix matrix = matrix_of(args, alike ? 0 : args.route.experts, role.matrix_index);
    if (alike || !routed) gemv.divide(matrix);
    const int64_t tile_stride = args.matrices.tile_stride, bias_stride = matrix.bias ? args.matrices.bias_stride : 0;
    if (!role.scouts) {
        gemv.for_own_rows([&](int row) { gemv.clear(row); });
        if (kMayStartEarly) prefetch_floats(args.input.norm.gain, args.input.norm.size);
        if (routed) {
            await_inputs();
            if (kMayStartEarly && args.route.logits) top_k.load();
            const int expert = args.route.logits ? top_k.expert(choice, shared_at<Entry>(args.block.extra_at))
                                                 : __shfl_sync(kWholeWarp, published_expert(args, 0, choice), 0);
            if (alike) {
                matrix.tiles += expert * tile_stride;
                matrix.bias += expert * bias_stride;
            } else {
                gemv.divide(matrix = matrix_of(args, expert, role.matrix_index));
            }
        }
        gemv.start_loading(matrix);
        gemv.for_own_rows([&](int row) { gemv.fetch_terms(matrix, row); });
        gemv.prepare(args.input, matrix, args.input.x);
    }
    gemv.multiply(args.input);
    float* hidden = args.hidden + choice * args.hidden_stride + range.first_row;
    const float norm = gemv.norm(args.input);
#pragma unroll 1
    for (int row = gemv.thread(); row < range.rows; row += args.block.working_threads())
        store_if(!role.scouts, hidden + row, args.gating(gemv.result(0, row, norm), gemv.result(1, row, norm)));
}

// A block owns its output rows across all of a token's experts, so the weighted sum needs no atomics.
// Grid: (range, token), flattened.
__global__ void __launch_bounds__(kGemvMaxThreads, 1) experts_down(const __grid_constant__ ExpertArgs args) {
    fetch_arguments(args);
    const int index = quotient(blockIdx.x, args.tokens), token = blockIdx.x - index * args.tokens;
    const RowRange range(args.input.width, index, args.tiles_per_block);
    const WarpRole role(args.block);
    const int choice = role.matrix_index, expert = published_expert(args, token, choice);
    OneTokenGemv gemv(args.block, role, range, args.tokens > 1);
    if (!role.scouts) gemv.for_own_rows([&](int row) { gemv.clear(row); });
    const Matrix matrix = matrix_of(args, __shfl_sync(kWholeWarp, expert, 0), kDown);
    gemv.divide(matrix);
    const int first = token * args.input.width + range.first_row;
    if (!role.scouts) {
        gemv.start_loading(matrix);
        const float* weight = choice < args.route.count ? args.route.weights + token * args.route.count + choice
                                                        : args.shared_gate + token;
        gemv.prepare(Input{}, matrix, args.hidden + (token * args.choices + choice) * args.hidden_stride);
        release_next_kernel();  // no sooner, as in linear_one_token.cu
        gemv.for_own_rows([&](int row) {
            gemv.fetch_terms(matrix, row);
            OneTokenGemv::Terms& terms = gemv.terms(choice, row);
            const bool adds = choice == 0 && args.residual;
            copy_float_async(&terms.weight, weight, true);
            copy_float_async(&terms.residual, adds ? args.residual + first + row : weight, adds);
        });
    }
    gemv.multiply(Input{}, args.upcoming);

    // A row's choices are shared by half a warp, or by four lanes if the rows are many.
    static_assert(kGemvMaxMatrices == 16);
    const int threads = args.block.working_threads(), shift = range.tiles * kTileRows * 16 <= threads ? 4 : 2,
              first_choice = threadIdx.x & ((1 << shift) - 1);
#pragma unroll 1
    for (int row = gemv.thread() >> shift; row < range.tiles * kTileRows; row += threads >> shift) {
        float sum = 0;
#pragma unroll 1
        for (int matrix_index = first_choice; matrix_index < args.choices && row < range.rows;
             matrix_index += 1 << shift) {
            const OneTokenGemv::Terms terms = gemv.terms(matrix_index, row);
            sum += (matrix_index < args.route.count ? terms.weight : sigmoid(terms.weight)) *
                       gemv.result(matrix_index, row, 1) +
                   terms.residual;
        }
        sum = shift == 4 ? warp_sum<16>(sum) : warp_sum<4>(sum);
        store_if(!role.scouts && row < range.rows && first_choice == 0, args.out + first + row, sum);
    }
}

}  // namespace

void launch_experts_up(const Stream& stream, const ExpertArgs& args) {
    launch<experts_up>(stream, args.block.blocks, args.block.threads(), args.block.shared_bytes, args);
}

void launch_experts_down(const Stream& stream, const ExpertArgs& args) {
    launch<experts_down>(stream, args.block.blocks, args.block.threads(), args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
