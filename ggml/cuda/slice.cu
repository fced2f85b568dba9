#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/slice.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// Grid: (rows, columns).
__global__ void __launch_bounds__(kThreads) slice(const float* x, int stride, int width, float* out) {
    begin_kernel();
    const int col = blockIdx.y * kThreads + threadIdx.x;
    if (col < width) out[int64_t{blockIdx.x} * width + col] = x[int64_t{blockIdx.x} * stride + col];
}

}  // namespace

void launch_slice(const Stream& stream, const float* x, int rows, int stride, int width, float* out) {
    launch<slice>(stream, dim3(rows, blocks_for(width, kThreads)), kThreads, 0, x, stride, width, out);
}

}  // namespace kerf::cuda
