// op::Slice.
#pragma once

#include "ggml/cuda/device/stream.h"

namespace kerf::cuda {

// Copies the first `width` floats of each of `rows` rows, which lie `stride` apart in x, to `out`, [rows, width].
void launch_slice(const Stream& stream, const float* x, int rows, int stride, int width, float* out);

}  // namespace kerf::cuda
