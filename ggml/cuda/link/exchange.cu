// The kernels of op::AllReduce and op::Gather.
#include <algorithm>

#include "ggml/cuda/link/waiting.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// A word always belongs to the same block. That block comes back to a buffer two rounds later, when it has every
// peer's words of the round between; and a peer sends those only after it has read the buffer.
__global__ void __launch_bounds__(kThreads)
    all_reduce(const __grid_constant__ WordLanes lanes, const float* x, const float* residual, int count, float* out) {
    await_inputs();
    const uint32_t round = __ldcg(lanes.rounds + blockIdx.x) + 1;
    const int buffer = round % 2 * lanes.capacity;
    const int first = blockIdx.x * kThreads + threadIdx.x, stride = gridDim.x * kThreads;
    for (int i = first; i < count; i += stride) {
        const uint64_t word = uint64_t{round} << 32 | __float_as_uint(x ? __ldcg(x + i) : 0);
#pragma unroll
        for (uint64_t* to : lanes.to)
            if (to) store_through(to + buffer + i, word);
    }
    Patience patience(lanes.interrupted);
    for (int i = first; i < count; i += stride) {
        const float own = x ? __ldcg(x + i) : 0, last = residual ? __ldcg(residual + i) : 0;
        uint64_t words[kMaxRanks] = {};
        bool complete;
        do {
#pragma unroll
            for (int rank = 0; rank < kMaxRanks; ++rank)
                if (lanes.from[rank]) words[rank] = load_fresh(lanes.from[rank] + buffer + i);
            complete = true;
#pragma unroll
            for (int rank = 0; rank < kMaxRanks; ++rank) complete &= !lanes.from[rank] || words[rank] >> 32 == round;
        } while (!complete && patience.lasts());
        float sum = 0;
#pragma unroll
        for (int rank = 0; rank < kMaxRanks; ++rank)
            if (rank < lanes.ranks) sum += lanes.from[rank] ? __uint_as_float(static_cast<uint32_t>(words[rank])) : own;
        out[i] = sum + last;
    }
    __syncthreads();
    release_next_kernel();
    if (threadIdx.x == 0) lanes.rounds[blockIdx.x] = round;
}

// Logits are too many to send each with a number, so a block sends its share and then a flag.
__global__ void __launch_bounds__(kThreads) send_columns(const float* x, int count, float* columns, uint32_t* ready) {
    begin_kernel();
    for_each_float(x, count, [&](int i, float value) { columns[i] = value; });
    raise_flag(ready + blockIdx.x, 1);
}

__global__ void __launch_bounds__(kThreads)
    gather_columns(const __grid_constant__ GatherLanes lanes, const float* x, int rows, float* out) {
    await_inputs();
    for (int rank = 0; rank < lanes.ranks; out += lanes.widths[rank++]) {
        if (rank > 0) await_flag(lanes.ready[rank] + blockIdx.x, 1, lanes.interrupted);
        if (rank == lanes.ranks - 1) release_next_kernel();
        const int width = lanes.widths[rank];
        for_each_float(rank > 0 ? lanes.columns[rank] : x, rows * width,
                       [&](int i, float value) { out[i / width * lanes.width + i % width] = value; });
    }
}

__global__ void __launch_bounds__(kThreads)
    add_parts(const __grid_constant__ Parts parts, const float* residual, int count, float* out) {
    begin_kernel();
    const int i = blockIdx.x * kThreads + threadIdx.x;
    if (i >= count) return;
    float sum = 0;
    for (int rank = 0; rank < parts.ranks; ++rank) sum += parts.of[rank][i];
    out[i] = sum + (residual ? residual[i] : 0);
}

__global__ void __launch_bounds__(kThreads)
    place_columns(const float* piece, int64_t first, int count, int width, int stride, float* out) {
    begin_kernel();
    const int i = blockIdx.x * kThreads + threadIdx.x;
    if (i < count) out[(first + i) / width * stride + (first + i) % width] = piece[i];
}

}  // namespace

void launch_all_reduce(const Stream& stream, const WordLanes& lanes, const float* x, const float* residual, int count,
                       float* out) {
    launch<all_reduce>(stream, std::min(blocks_for(count, kThreads), lanes.blocks), kThreads, 0, lanes, x, residual,
                       count, out);
}

void launch_send_columns(const Stream& stream, const GatherLanes& lanes, int rank, const float* x, int rows) {
    launch<send_columns>(stream, lanes.blocks, kThreads, 0, x, rows * lanes.widths[rank], lanes.columns[rank],
                         lanes.ready[rank]);
}

void launch_gather_columns(const Stream& stream, const GatherLanes& lanes, const float* x, int rows, float* out) {
    launch<gather_columns>(stream, lanes.blocks, kThreads, 0, lanes, x, rows, out);
}

void launch_add_parts(const Stream& stream, const Parts& parts, const float* residual, int count, float* out) {
    launch<add_parts>(stream, blocks_for(count, kThreads), kThreads, 0, parts, residual, count, out);
}

void launch_place_columns(const Stream& stream, const float* piece, int64_t first, int count, int width, int stride,
                          float* out) {
    launch<place_columns>(stream, blocks_for(count, kThreads), kThreads, 0, piece, first, count, width, stride, out);
}

}  // namespace kerf::cuda
