// The norm that only a vision tower has.
#include "ggml/cuda/device/primitives.cuh"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 256;

// A warp per row. The variance is taken about the mean, in a second pass, so a row far from zero loses nothing.
__global__ void __launch_bounds__(kThreads)
    layer_norm(const float* x, const NormView norm, const float* bias, int rows, float* out) {
    begin_kernel();
    const int64_t row = blockIdx.x * (kThreads / 32) + warp();
    if (row >= rows) return;
    x += row * norm.size, out += row * norm.size;
    float sum = 0, squares = 0;
    for (int i = lane(); i < norm.size; i += 32) sum += x[i];
    const float mean = warp_sum(sum) / norm.size;
    for (int i = lane(); i < norm.size; i += 32) squares += (x[i] - mean) * (x[i] - mean);
    const float scale = rsqrtf(warp_sum(squares) / norm.size + norm.eps);
    for (int i = lane(); i < norm.size; i += 32) out[i] = (x[i] - mean) * scale * norm.gain[i] + bias[i];
}

}  // namespace

void launch_layer_norm(const Stream& stream, const float* x, const NormView& norm, const float* bias, int rows,
                       float* out) {
    launch<layer_norm>(stream, blocks_for(rows, kThreads / 32), kThreads, 0, x, norm, bias, rows, out);
}

}  // namespace kerf::cuda
