// op::Experts for a few tokens, in two kernels: the gates and ups, and then the downs. A token's choices are its routed
// experts, and then the shared one.
#include "ggml/cuda/gemv/one_token.cuh"
#include "ggml/cuda/moe/top_k.cuh"

namespace kerf::cuda {
namespace {

__device__ int published_expert(const ExpertArgs& args, int token, int choice) {
    return choice < args.route.count ? static_cast<int>(__ldcg(args.route.ids + token * args.route.count + choice))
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

__device__ __forceinline__ RowRange hidden_rows(const ExpertArgs& args, int choice, int index) {
    return {choice < args.route.count ? args.routed_hidden : args.shared_hidden, index, args.tiles_per_block};
}

// `pair` is a token and a choice, and `token` says which of the block's that is.
__device__ __forceinline__ void write_hidden(const ExpertArgs& args, const OneTokenGemv& gemv, const RowRange& range,
                                             int pair, int token) {
    float* hidden = args.hidden + pair * args.hidden_stride + range.first_row;
    const float norm = gemv.norm(args.input, token);
#pragma unroll 1
    for (int row = threadIdx.x; row < range.rows; row += blockDim.x)
        hidden[row] = args.gating(gemv.result(0, row, norm, token), gemv.result(1, row, norm, token));
}

// Calls use(a token, its WarpTopK), with a warp for each token. They work where the block's input will be.
template <class Use>
__device__ __forceinline__ void route_tokens(const ExpertArgs& args, Use use) {
#pragma unroll 1
    for (int token = warp(); token < args.tokens; token += args.block.warps)
        use(token,
            WarpTopK(args.route, token, shared_at<uint8_t>(args.block.segments_at + token * args.route.top_k_bytes())));
}

// experts_down reads the routing before its wait, to load its weights early. So it starts only once that is in memory.
__device__ void publish_routing(const ExpertArgs& args) {
    await_inputs();
    if (args.route.logits)
        route_tokens(args, [](int, const WarpTopK& top_k) {
            top_k.publish();
            __threadfence();
        });
    __syncthreads();
    release_next_kernel();
}

// hidden[choice] = gating(gate x, up x), for one token. If the routing is still to be done, every block finds its own
// expert. Grid: a publisher; then (range, choice).
__global__ void __launch_bounds__(kMostRoutedInBlock, 1) experts_up(const __grid_constant__ ExpertArgs args) {
    if (blockIdx.x == 0) return publish_routing(args);
    release_next_kernel();
    BlockTopK top_k(args.route, args.block.warps);
    if (!kMayStartEarly && args.route.logits) top_k.load();
    const int index = quotient(blockIdx.x - 1, args.choices), choice = blockIdx.x - 1 - index * args.choices;
    const RowRange range = hidden_rows(args, choice, index);
    if (range.rows <= 0) return await_inputs();
    const WarpRole role(args.block);
    OneTokenGemv gemv(args.block, role, range, false);
    const bool routed = choice < args.route.count, alike = routed && args.matrices.regular;
    Matrix matrix = matrix_of(args, alike ? 0 : args.route.experts, role.matrix_index);
    if (alike || !routed) gemv.divide(matrix);
    const int64_t tile_stride = args.matrices.tile_stride, bias_stride = matrix.bias ? args.matrices.bias_stride : 0;
    if (routed) {
        await_inputs();
        if (kMayStartEarly && args.route.logits) top_k.load();
        const int expert = args.route.logits ? top_k.expert(choice, shared_at<Entry>(args.block.extra_at))
                                             : __shfl_sync(kWholeWarp, published_expert(args, 0, choice), 0);
        if (alike) {
            matrix.tiles += expert * tile_stride, matrix.bias += expert * bias_stride;
        } else {
            gemv.divide(matrix = matrix_of(args, expert, role.matrix_index));
        }
    }
    gemv.start_loading(matrix);
    gemv.for_own_rows([&](int row) { gemv.clear(row), gemv.fetch_terms(matrix, row); });
    gemv.prepare(args.input, matrix, args.input.x);
    __syncthreads();
    gemv.multiply(args.input);
    gemv.finish();
    write_hidden(args, gemv, range, choice, 0);
}

// By the whole block: the expert of each (token, choice) pair, in shared memory.
__device__ __forceinline__ const int16_t* find_experts(const ExpertArgs& args) {
    __shared__ int16_t experts[kGemvTokens * kGemvMaxMatrices];
    if (args.route.logits) {
        route_tokens(args, [&](int token, const WarpTopK& top_k) {
            if (lane() < args.choices)
                experts[token * args.choices + lane()] =
                    lane() < args.route.count ? top_k.expert(lane()) : args.route.experts;
        });
    } else {
#pragma unroll 1
        for (int pair = threadIdx.x; pair < args.tokens * args.choices; pair += blockDim.x) {
            const int token = quotient(pair, args.choices);
            experts[pair] = published_expert(args, token, pair - token * args.choices);
        }
    }
    __syncthreads();
    return experts;
}

// The (token, choice) pairs that chose one expert form twos, in order.
struct Partner {
    int pair = -1;  // none for the last of an odd number
    bool leads;     // it comes before the pair that asks

    // By a whole warp, for pair number `own`.
    __device__ __forceinline__ Partner(const int16_t* experts, int pairs, int own) {
        int earlier = 0, before = -1, after = pairs;
#pragma unroll 1
        for (int other = lane(); other < pairs; other += 32) {
            if (experts[other] != experts[own]) continue;
            if (other < own) ++earlier, before = other;
            if (other > own) after = min(after, other);
        }
        leads = __reduce_add_sync(kWholeWarp, earlier) % 2;
        before = __reduce_max_sync(kWholeWarp, before), after = __reduce_min_sync(kWholeWarp, after);
        pair = leads ? before : after < pairs ? after : -1;
    }
};

// The same for several tokens. If the routing is still to be done, every block does all of it. L2 is the limit, so two
// blocks that would read the same rows each take half of them, for both tokens.
// Grid: a publisher; then (range, token, choice).
__global__ void __launch_bounds__(32 * kUpWarps, 2) experts_up_batch(const __grid_constant__ ExpertArgs args) {
    if (blockIdx.x == 0) return publish_routing(args);
    release_next_kernel();
    const int pairs = args.tokens * args.choices, index = quotient(blockIdx.x - 1, pairs),
              pair = blockIdx.x - 1 - index * pairs;
    const int token = quotient(pair, args.choices), choice = pair - token * args.choices;
    const WarpRole role(args.block);
    await_inputs();
    const int16_t* const experts = find_experts(args);
    const int expert = uniform(int{experts[pair]});
    const Partner partner(experts, pairs, pair);
    const bool alone = partner.pair < 0;
    const RowRange whole = hidden_rows(args, choice, index), range = alone ? whole : whole.half(partner.leads);
    if (whole.rows <= 0 || range.rows <= 0) return;
    OneTokenGemv gemv(args.block, role, range, true, alone ? 1 : 2);
    const Matrix matrix = matrix_of(args, expert, role.matrix_index);
    gemv.divide(matrix);
    gemv.start_loading(matrix);
    gemv.for_own_rows([&](int row) { gemv.clear(row), gemv.fetch_terms(matrix, row); });
    gemv.prepare(args.input, matrix, args.input.x + token * args.input.width,
                 alone ? 0 : (quotient(partner.pair, args.choices) - token) * args.input.width);
    __syncthreads();
    gemv.multiply(args.input);
    gemv.finish();
    write_hidden(args, gemv, range, pair, 0);
    if (!alone) write_hidden(args, gemv, range, partner.pair, 1);
}

// A block owns its output rows across all of a token's experts, so the weighted sum needs no atomics.
// Grid: (range, token), flattened.
__global__ void __launch_bounds__(kGemvMaxThreads, 1) experts_down(const __grid_constant__ ExpertArgs args) {
    const int index = quotient(blockIdx.x, args.tokens), token = blockIdx.x - index * args.tokens;
    const RowRange range(args.input.width, index, args.tiles_per_block);
    const WarpRole role(args.block);
    const int choice = role.matrix_index, expert = published_expert(args, token, choice);
    OneTokenGemv gemv(args.block, role, range, args.tokens > 1);
    gemv.for_own_rows([&](int row) { gemv.clear(row); });
    const Matrix matrix = matrix_of(args, __shfl_sync(kWholeWarp, expert, 0), 2);
    gemv.divide(matrix);
    gemv.start_loading(matrix);
    const int first = token * args.input.width + range.first_row;
    const float* weight =
        choice < args.route.count ? args.route.weights + token * args.route.count + choice : args.shared_gate + token;
    gemv.prepare(Input{}, matrix, args.hidden + (token * args.choices + choice) * args.hidden_stride);
    release_next_kernel();
    gemv.for_own_rows([&](int row) {
        gemv.fetch_terms(matrix, row);
        OneTokenGemv::Terms& terms = gemv.terms(choice, row);
        const bool adds = choice == 0 && args.residual;
        copy_float_async(&terms.weight, weight, true);
        copy_float_async(&terms.residual, adds ? args.residual + first + row : weight, adds);
    });
    __syncthreads();
    gemv.multiply(Input{});
    gemv.finish(args.upcoming);

    // A row's choices are shared by half a warp, or by four lanes if the rows are many.
    static_assert(kGemvMaxMatrices == 16);
    const int shift = range.tiles * kTileRows * 16 <= blockDim.x ? 4 : 2,
              first_choice = threadIdx.x & ((1 << shift) - 1);
#pragma unroll 1
    for (int row = threadIdx.x >> shift; row < range.tiles * kTileRows; row += blockDim.x >> shift) {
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
        if (row < range.rows && first_choice == 0) args.out[first + row] = sum;
    }
}

}  // namespace

void launch_experts_up(const Stream& stream, const ExpertArgs& args) {
    const OneTokenLayout& block = args.block;
    args.tokens == 1 ? launch<experts_up>(stream, block.blocks, 32 * block.warps, block.shared_bytes, args)
                     : launch<experts_up_batch>(stream, block.blocks, 32 * block.warps, block.shared_bytes, args);
}

void launch_experts_down(const Stream& stream, const ExpertArgs& args) {
    launch<experts_down>(stream, args.block.blocks, 32 * args.block.warps, args.block.shared_bytes, args);
}

}  // namespace kerf::cuda
