#include "ggml/check/row_errors.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace kerf {

std::vector<double> row_errors(std::span<const float> got, std::span<const float> expected, int width) {
    KERF_ASSERT(got.size() == expected.size() && !got.empty() && got.size() % width == 0);
    std::vector<double> errors;
    for (size_t row = 0; row < got.size(); row += width) {
        double difference = 0, size = 0;
        for (size_t i = row; i < row + width; ++i) {
            difference += std::pow(double{got[i]} - expected[i], 2);
            size += std::pow(double{expected[i]}, 2);
        }
        const double error = difference == 0 ? 0 : std::sqrt(difference / size);
        errors.push_back(std::isnan(error) ? INFINITY : error);
    }
    return errors;
}

double worst_error(std::span<const float> got, std::span<const float> expected, int width) {
    const std::vector<double> errors = row_errors(got, expected, width);
    return *std::max_element(errors.begin(), errors.end());
}

}  // namespace kerf
