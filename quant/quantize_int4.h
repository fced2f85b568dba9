// The quantizer behind `--quantize int4`: a search for scales and minimums in the encoding of GGUF's Q4_K.
#pragma once

#include "ggml/weights/weight.h"

namespace kerf {

constexpr WeightType kInt4Type{Codes::int4, Scales::two_level, Offsets::minimum, 32};

// Rows are read in bands, each of which begins at a multiple of this. So the result does not depend on who reads them.
constexpr int kBandRows = 16;

struct FloatRow {
    std::vector<float> values;  // finite
    float largest = 0;          // of their magnitudes
};

// How much each column's error counts, as a share of its group's. A few of a transformer's inputs are far larger than
// the rest, and training leaves their columns small. So a small column counts for more, with no calibration text.
std::vector<float> column_importance(std::span<const FloatRow> band, size_t cols);

// Fills row `row` of `out`, which has kInt4Type.
void quantize_int4(const FloatRow& source, std::span<const float> importance, int row, WeightRows& out);

}  // namespace kerf
