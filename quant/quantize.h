// Quantizing float weights while they load.
#pragma once

#include "ggml/weights/weight.h"

namespace kerf {

enum class Quantize : uint8_t { none, fp8, int8, int4 };

// `weight` as it reads after quantization; a weight that is not stored as floats is returned as it is. The result
// does not depend on how rows are later read or split.
WeightPtr quantized(WeightPtr weight, Quantize how);

}  // namespace kerf
