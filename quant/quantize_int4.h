// The quantizer behind `--quantize int4`: a search for scales and minimums in the encoding of GGUF's Q4_K.
#pragma once

#include "ggml/weights/weight.h"

namespace kerf {

constexpr WeightType kInt4Type{Codes::int4, Scales::two_level, Offsets::minimum, 32};

// Fills row `row` of `out`, which has that type. `values` are finite, and `largest` is their largest magnitude.
void quantize_int4(std::span<const float> values, float largest, int row, WeightRows& out);

}  // namespace kerf
