// A quick 6-bit copy of a weight of any type. quant/ has the careful quantizers.
#pragma once

#include "ggml/weights/weight.h"

namespace kerf {

// The first `rows` rows of `weight`, which is not reordered. Each 64 columns are rounded to the nearest of 64 even
// levels from their least to their greatest.
WeightPtr rounded_to_int6(std::string name, WeightPtr weight, int rows);

}  // namespace kerf
