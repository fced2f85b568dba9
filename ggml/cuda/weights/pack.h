// Writing the GPU's weight layout (format.h), on the host.
#pragma once

#include "ggml/cuda/weights/format.h"
#include "ggml/weights/weight.h"

namespace kerf::cuda {

// The sizes and format of a weight once packed. The pointers are left null.
Matrix packed_shape(const Weight& weight);

// Packs up to 16 rows into `tile`, which has `shape.tile_bytes` bytes. Padding decodes to finite numbers.
void pack_tile(const Matrix& shape, const WeightRows& rows, uint8_t* tile);

}  // namespace kerf::cuda
