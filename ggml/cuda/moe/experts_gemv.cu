// op::Experts for a few tokens, in two kernels: the gates and ups, and then the downs. A token's slots are its chosen
// experts, and then the shared one.
#include "ggml/cuda/gemv/one_token.cuh"
#include "ggml/cuda/moe/top_k.cuh"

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

__device__ __forceinline__ Patch hidden_patch(const ExpertArgs& args, int slot, int index) {
    return {slot < args.route.count ? args.routed_hidden : args.shared_hidden, index, args.tiles_per_block};
}

// `pair` is a token and a slot, and `token` says which of the block's that is.
__device__ __forceinline__ void write_hidden(const ExpertArgs& args, const Solo& solo, const Patch& patch, int pair,
                                             int token) {
    float* hidden = args.hidden + pair * args.hidden_stride + patch.first_row;
    const float norm = solo.norm(args.input, token);
#pragma unroll 1
    for (int row = threadIdx.x; row < patch.rows; row += blockDim.x)
        hidden[row] = args.gating(solo.result(0, row, norm, token), solo.result(1, row, norm, token));
}

// experts_down reads the routing before its wait, to load its weights early. So it starts only once that is in memory.
__device__ void publish_routing(const ExpertArgs& args) {
    await_inputs();
    if (args.route.logits && warp() == 0) {
        Choice(args.route, 0, shared_at<Entry>(args.block.extra_at)).publish();
        __threadfence();
    }
    __syncthreads();
    release_next_kernel();
}

// hidden[slot] = gating(gate x, up x), for one token. If the routing is still to be done, every block finds its own
// expert. Grid: a publisher; then (patch, slot).
__global__ void __launch_bounds__(kMostRoutedInBlock, 1) experts_up(const __grid_constant__ ExpertArgs args) {
    if (blockIdx.x == 0) return publish_routing(args);
    release_next_kernel();
    OneChoice choice(args.route, args.block.warps);
    if (!kMayStartEarly && args.route.logits) choice.load();
    const int index = quotient(blockIdx.x - 1, args.slots), slot = blockIdx.x - 1 - index * args.slots;
    const Patch patch = hidden_patch(args, slot, index);
    if (patch.rows <= 0) return await_inputs();
    const Member member(args.block);
    Solo solo(args.block, member, patch, false);
    const bool routed = slot < args.route.count, alike = routed && args.matrices.regular;
    Matrix matrix = matrix_of(args, alike ? 0 : args.route.experts, member.job);
    if (alike || !routed) solo.divide(matrix);
    const int64_t tile_stride = args.matrices.tile_stride, bias_stride = matrix.bias ? args.matrices.bias_stride : 0;
    if (routed) {
        await_inputs();
        if (kMayStartEarly && args.route.logits) choice.load();
        const int expert = args.route.logits ? choice.expert(slot, shared_at<Entry>(args.block.extra_at))
                                             : __shfl_sync(kWholeWarp, published_expert(args, 0, slot), 0);
        if (alike) {
            matrix.tiles += expert * tile_stride, matrix.bias += expert * bias_stride;
        } else {
            solo.divide(matrix = matrix_of(args, expert, member.job));
        }
    }
    solo.start_loading(matrix);
    solo.for_own_rows([&](int row) { solo.clear(row), solo.fetch_terms(matrix, row); });
    solo.stage(args.input, matrix, args.input.x);
    __syncthreads();
    solo.multiply(args.input);
    solo.finish();
    write_hidden(args, solo, patch, slot, 0);
}

// The (token, slot) pairs that chose one expert form twos, in order.
struct Partner {
    int pair = -1;  // none for the last of an odd number
    bool leads;     // it comes before the pair that asks

    // By a whole warp, for pair number `own`.
    __device__ __forceinline__ Partner(const ExpertArgs& args, int own, int expert) {
        const int pairs = args.tokens * args.slots;
        int earlier = 0, before = -1, after = pairs;
#pragma unroll 1
        for (int other = lane(); other < pairs; other += 32) {
            const int token = quotient(other, args.slots);
            if (published_expert(args, token, other - token * args.slots) != expert) continue;
            if (other < own) ++earlier, before = other;
            if (other > own) after = min(after, other);
        }
        leads = __reduce_add_sync(kWholeWarp, earlier) % 2;
        before = __reduce_max_sync(kWholeWarp, before), after = __reduce_min_sync(kWholeWarp, after);
        pair = leads ? before : after < pairs ? after : -1;
    }
};

// The same for several tokens, which are routed already. L2 is the limit, so two blocks that would read the same rows
// each take half of them, for both tokens. Grid: (patch, token, slot).
__global__ void __launch_bounds__(32 * kUpWarps, 2) experts_up_batch(const __grid_constant__ ExpertArgs args) {
    const int index = quotient(blockIdx.x, args.tokens * args.slots),
              pair = blockIdx.x - index * args.tokens * args.slots;
    const int token = quotient(pair, args.slots), slot = pair - token * args.slots;
    const Member member(args.block);
    await_inputs();
    release_next_kernel();  // only now, for the reason that publish_routing gives
    const int expert = __shfl_sync(kWholeWarp, published_expert(args, token, slot), 0);
    const Partner partner(args, pair, expert);
    const bool alone = partner.pair < 0;
    const Patch whole = hidden_patch(args, slot, index), patch = alone ? whole : whole.half(partner.leads);
    if (whole.rows <= 0 || patch.rows <= 0) return;
    Solo solo(args.block, member, patch, true, alone ? 1 : 2);
    const Matrix matrix = matrix_of(args, expert, member.job);
    solo.divide(matrix);
    solo.start_loading(matrix);
    solo.for_own_rows([&](int row) { solo.clear(row), solo.fetch_terms(matrix, row); });
    solo.stage(args.input, matrix, args.input.x + token * args.input.width,
               alone ? 0 : (quotient(partner.pair, args.slots) - token) * args.input.width);
    __syncthreads();
    solo.multiply(args.input);
    solo.finish();
    write_hidden(args, solo, patch, pair, 0);
    if (!alone) write_hidden(args, solo, patch, partner.pair, 1);
}

// A block owns its output rows across all of a token's experts, so the weighted sum needs no atomics.
// Grid: (patch, token), flattened.
__global__ void __launch_bounds__(kMatvecMaxThreads, 1) experts_down(const __grid_constant__ ExpertArgs args) {
    const int index = quotient(blockIdx.x, args.tokens), token = blockIdx.x - index * args.tokens;
    const Patch patch(args.input.width, index, args.tiles_per_block);
    const Member member(args.block);
    const int slot = member.job, expert = published_expert(args, token, slot);
    Solo solo(args.block, member, patch, args.tokens > 1);
    solo.for_own_rows([&](int row) { solo.clear(row); });
    const Matrix matrix = matrix_of(args, __shfl_sync(kWholeWarp, expert, 0), 2);
    solo.divide(matrix);
    solo.start_loading(matrix);
    const int first = token * args.input.width + patch.first_row;
    const float* weight =
        slot < args.route.count ? args.route.weights + token * args.route.count + slot : args.shared_gate + token;
    solo.stage(Input{}, matrix, args.hidden + (token * args.slots + slot) * args.hidden_stride);
    release_next_kernel();
    solo.for_own_rows([&](int row) {
        solo.fetch_terms(matrix, row);
        Solo::Terms& terms = solo.terms(slot, row);
        const bool adds = slot == 0 && args.residual;
        copy_float_async(&terms.weight, weight, true);
        copy_float_async(&terms.residual, adds ? args.residual + first + row : weight, adds);
    });
    __syncthreads();
    solo.multiply(Input{});
    solo.finish(args.upcoming);

    // A row's slots are shared by half a warp, or by four lanes if the rows are many.
    static_assert(kMatvecMaxJobs == 16);
    const int shift = patch.tiles * kTileRows * 16 <= blockDim.x ? 4 : 2, first_job = threadIdx.x & ((1 << shift) - 1);
#pragma unroll 1
    for (int row = threadIdx.x >> shift; row < patch.tiles * kTileRows; row += blockDim.x >> shift) {
        float sum = 0;
#pragma unroll 1
        for (int job = first_job; job < args.slots && row < patch.rows; job += 1 << shift) {
            const Solo::Terms terms = solo.terms(job, row);
            sum += (job < args.route.count ? terms.weight : sigmoid(terms.weight)) * solo.result(job, row, 1) +
                   terms.residual;
        }
        sum = shift == 4 ? warp_sum<16>(sum) : warp_sum<4>(sum);
        if (row < patch.rows && first_job == 0) args.out[first + row] = sum;
    }
}

}  // namespace

void launch_experts_up(const Stream& stream, const ExpertArgs& args) {
    const SoloBlock& block = args.block;
    args.tokens == 1 ? launch<experts_up>(stream, block.blocks, 32 * block.warps, block.shared_bytes, args)
                     : launch<experts_up_batch>(stream, block.blocks, 32 * block.warps, block.shared_bytes, args);
}

void launch_experts_down(const Stream& stream, const ExpertArgs& args) {
    launch<experts_down>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
