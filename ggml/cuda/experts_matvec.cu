// op::Experts for a few tokens, in two kernels. Each (token, slot) is multiplied by itself; blocks that read the same
// rows run together, so an expert that several tokens chose still comes from DRAM once.
#include "ggml/cuda/choice.cuh"
#include "ggml/cuda/strips.cuh"

namespace kerf::cuda {
namespace {

__device__ int published_expert(const ExpertArgs& args, int token, int slot) {
    return slot < args.route.count ? static_cast<int>(__ldcg(args.route.ids + token * args.route.count + slot))
                                   : args.route.experts;
}

__device__ __forceinline__ Matrix matrix_of(const ExpertArgs& args, int expert, int role) {
    const ExpertMatrices& all = args.matrices;
    if (expert == args.route.experts) return all.shared[role];
    if (!all.regular) return all.table[3 * expert + role];
    Matrix matrix = all.first[role];
    matrix.tiles += expert * all.tile_stride;
    if (matrix.bias) matrix.bias += expert * all.bias_stride;
    return matrix;
}

// experts_down reads the routing before its wait, to load its weights early. So it starts only once that is in memory.
__device__ void publish_routing(const ExpertArgs& args, int token) {
    await_inputs();
    if (args.route.logits && warp() == 0) {
        Choice(args.route, token, Strips::ring_memory()).publish();
        __threadfence();
    }
    __syncthreads();
    release_next_kernel();
}

// hidden[token, slot] = gating(gate x, up x). If the routing is still to be done, every block does it for itself.
// Grid: a publisher for each token; then (patch, token, slot).
__global__ void __launch_bounds__(kMatvecMaxThreads, 1) experts_up(const __grid_constant__ ExpertArgs args) {
    __shared__ int chosen;
    if (blockIdx.x < args.tokens) return publish_routing(args, blockIdx.x);
    release_next_kernel();
    const int item = blockIdx.x - args.tokens, pair = quotient(item, args.slots), slot = item - pair * args.slots;
    const int index = quotient(pair, args.tokens), token = pair - index * args.tokens;
    const bool routed = slot < args.route.count;
    const Patch patch(routed ? args.routed_hidden : args.shared_hidden, index, args.tiles_per_block);
    const Member member(args.block);
    prefetch_floats(args.input.norm.gain, args.input.norm.size);
    if (patch.rows <= 0) return await_inputs();
    Strips strips(args.block, member, patch, args.tokens > 1);
    const bool alike = routed && args.matrices.regular;
    Matrix matrix = matrix_of(args, alike ? 0 : args.route.experts, member.job);
    if (alike || !routed) strips.divide(matrix);
    const int64_t tile_stride = args.matrices.tile_stride, bias_stride = matrix.bias ? args.matrices.bias_stride : 0;
    const float* x = args.input.x + token * args.input.width;
    // While one warp routes, the others stage the input, unless its order depends on the expert.
    const bool staged = routed && !args.reordered;
    if (routed) {
        await_inputs();
        if (member.warp == 0) {
            const int expert = args.route.logits ? Choice(args.route, token, Strips::ring_memory()).expert(slot)
                                                 : published_expert(args, token, slot);
            if (lane() == 0) chosen = expert;
            Ring::publish_to_copy_engine();
        } else if (staged) {
            Stager(args.input, nullptr, args.input.width, 0, args.block.segments, 1)
                .run(x, member.warp - 1, args.block.warps - 1, Strips::input_memory(args.block), [] {});
        }
        __syncthreads();
        const int expert = __shfl_sync(kWholeWarp, chosen, 0);
        if (alike) {
            matrix.tiles += expert * tile_stride, matrix.bias += expert * bias_stride;
        } else {
            strips.divide(matrix = matrix_of(args, expert, member.job));
        }
    }
    strips.start_loading(matrix);
    if (!routed) await_inputs();
    if (!staged) strips.stage(args.input, matrix, x);
    strips.multiply(args.input.norm.gain);

    float* hidden = args.hidden + (token * args.slots + slot) * args.hidden_stride + patch.first_row;
    const float norm = norm_scale(args.input, strips.squares(0));
    for (int row = threadIdx.x; row < patch.rows; row += blockDim.x) {
        const auto product = [&](int job) { return strips.sum(job, row, 0) * norm + strips.bias(job, row); };
        hidden[row] = args.gating(product(0), product(1));
    }
}

// A block owns its output rows across all of a token's experts, so the weighted sum needs no atomics.
// Grid: (patch, token), flattened.
__global__ void __launch_bounds__(kMatvecMaxThreads, 1) experts_down(const __grid_constant__ ExpertArgs args) {
    release_next_kernel();
    const int index = quotient(blockIdx.x, args.tokens), token = blockIdx.x - index * args.tokens,
              width = args.input.width;
    const Patch patch(width, index, args.tiles_per_block);
    const Member member(args.block);
    const int expert = published_expert(args, token, member.job);
    Strips strips(args.block, member, patch, args.tokens > 1);
    const Matrix matrix = matrix_of(args, __shfl_sync(kWholeWarp, expert, 0), 2);
    strips.divide(matrix);
    strips.start_loading(matrix);
    await_inputs();

    // Half a warp takes a row, a lane for each slot.
    static_assert(kMatvecMaxJobs == 16);
    const int first = token * width + patch.first_row, slot = threadIdx.x % 16;
    const auto residual_of = [&](int row) {
        return slot == 0 && row < patch.rows && args.residual ? __ldcg(args.residual + first + row) : 0;
    };
    float term = residual_of(threadIdx.x / 16);
    const float weight = slot < args.route.count ? __ldcg(args.route.weights + token * args.route.count + slot)
                         : slot < args.slots     ? __ldcg(args.shared_gate + token)
                                                 : 0;
    strips.stage(Input{}, matrix, args.hidden + (token * args.slots + member.job) * args.hidden_stride);
    strips.multiply(false);
    for (int row = threadIdx.x / 16; row < patch.tiles * kTileRows; row += blockDim.x / 16, term = residual_of(row)) {
        if (slot < args.slots)
            term += (slot < args.route.count ? weight : sigmoid(weight)) *
                    (strips.sum(slot, row, 0) + strips.bias(slot, row));
        term = warp_sum<16>(term);
        if (row < patch.rows && slot == 0) args.out[first + row] = term;
    }
}

}  // namespace

void launch_experts_up(const Stream& stream, const ExpertArgs& args) {
    launch<experts_up>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
}

void launch_experts_down(const Stream& stream, const ExpertArgs& args) {
    launch<experts_down>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
