// The small ops, for where fusion has left them standing alone.
#include "ggml/cuda/primitives.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// A warp per group of the norm: a row, or a head.
__global__ void __launch_bounds__(kThreads) normalize(const Input input, int64_t groups, float* out) {
    begin_kernel();
    const int size = input.norm.size, lane = threadIdx.x % 32;
    const int64_t group = (static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x) / 32, first = group * size;
    if (group >= groups) return;
    float squares = 0;
    for (int i = lane; i < size; i += 32) squares += input.x[first + i] * input.x[first + i];
    const float scale = rsqrtf(warp_sum(squares) / size + input.norm.eps);
    for (int i = lane; i < size; i += 32) {
        const float value = input.x[first + i] * scale * input.norm.gain[i];
        out[first + i] = input.gate ? input.gating(input.gate[first + i], value) : value;
    }
}

constexpr int kPerThread = 4;

template <class Combine>
__global__ void __launch_bounds__(kThreads)
    combine(const float* a, const float* b, int64_t count, Combine function, float* out) {
    begin_kernel();
    const int64_t first = static_cast<int64_t>(blockIdx.x) * kThreads * kPerThread + threadIdx.x;
    float values[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
        if (const int64_t at = first + i * kThreads; at < count) values[i] = function(a[at], b[at]);
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
        if (const int64_t at = first + i * kThreads; at < count) out[at] = values[i];
}

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

// Grid: (rows, columns), here and in `rope`.
__global__ void __launch_bounds__(kThreads) select_rows(const float* x, const int* rows, int width, float* out) {
    begin_kernel();
    const int col = blockIdx.y * kThreads + threadIdx.x;
    if (col < width)
        out[static_cast<int64_t>(blockIdx.x) * width + col] = x[static_cast<int64_t>(rows[blockIdx.x]) * width + col];
}

__global__ void __launch_bounds__(kThreads) rope(const float* x, const TokenInfo* tokens, int width, int head_dim,
                                                 const __grid_constant__ RotaryView rotary, float* out) {
    begin_kernel();
    const int col = blockIdx.y * kThreads + threadIdx.x, i = col % head_dim;
    if (col >= width) return;
    const int64_t head = static_cast<int64_t>(blockIdx.x) * width + col - i;
    const float2 turn = rotation(rotary, i, tokens[blockIdx.x]);
    out[head + i] = x[head + i] * turn.x + x[head + rope_partner(rotary, i)] * turn.y;
}

__global__ void timestamp(uint64_t* out) {
    begin_kernel();
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*out));
}

}  // namespace

void launch_timestamp(const Stream& stream, uint64_t* out) { launch<timestamp>(stream, 1, 1, 0, out); }

void launch_evaluate(const Stream& stream, const Input& input, int rows, float* out) {
    const int64_t count = static_cast<int64_t>(rows) * input.width;
    if (input.norm.gain) {
        const int64_t groups = count / input.norm.size;
        launch<normalize>(stream, blocks_for(groups, kThreads / 32), kThreads, 0, input, groups, out);
    } else {
        launch<combine<Gating>>(stream, blocks_for(count, kThreads * kPerThread), kThreads, 0, input.gate, input.x,
                                count, input.gating, out);
    }
}

void launch_add(const Stream& stream, const float* a, const float* b, int64_t count, float* out) {
    launch<combine<Sum>>(stream, blocks_for(count, kThreads * kPerThread), kThreads, 0, a, b, count, Sum{}, out);
}

void launch_select_rows(const Stream& stream, const float* x, const int* rows, int count, int width, float* out) {
    launch<select_rows>(stream, dim3(count, blocks_for(width, kThreads)), kThreads, 0, x, rows, width, out);
}

void launch_rope(const Stream& stream, const float* x, const TokenInfo* tokens, int count, int width, int head_dim,
                 const RotaryView& rotary, float* out) {
    launch<rope>(stream, dim3(count, blocks_for(width, kThreads)), kThreads, 0, x, tokens, width, head_dim, rotary,
                 out);
}

int kernel_architecture() {
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, select_rows) == cudaSuccess) return attributes.ptxVersion;
    cudaGetLastError();
    return 0;
}

}  // namespace kerf::cuda
