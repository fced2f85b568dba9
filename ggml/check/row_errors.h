#pragma once

#include <span>
#include <vector>

namespace kerf {

// The relative L2 error of each row of `width` values; infinite if it is NaN.
std::vector<double> row_errors(std::span<const float> got, std::span<const float> expected, int width);
double worst_error(std::span<const float> got, std::span<const float> expected, int width);

}  // namespace kerf
