// The resampling follows the algorithm of Pillow (MIT-CMU licence), down to its fixed-point rounding, and the choice of
// a size follows `smart_resize` in transformers (Apache-2.0), so that a model sees the pixels that it was trained on.
#include "runtime/images/resize.h"

#include <algorithm>
#include <cmath>

#include "base/numeric.h"

namespace kerf {
namespace {

constexpr int kFractionBits = 22;

double cubic(double x) {  // Keys', with a = -0.5
    x = std::abs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// One output as a sum of consecutive inputs.
struct Filter {
    int first;
    std::vector<int> weights;  // in fixed point
};

Filter filter_for(int index, int from, int to) {
    const double scale = static_cast<double>(from) / to, spread = std::max(scale, 1.0), centre = (index + 0.5) * scale;
    const int first = std::max(static_cast<int>(std::lround(centre - 2 * spread)), 0);
    std::vector<double> weights(std::min(static_cast<int>(std::lround(centre + 2 * spread)), from) - first);
    for (int i = 0; i < std::ssize(weights); ++i) weights[i] = cubic((first + i - centre + 0.5) / spread);
    const double total = total_of(weights);
    Filter filter{first};
    for (const double weight : weights)
        filter.weights.push_back(static_cast<int>(std::lround(std::ldexp(weight / total, kFractionBits))));
    return filter;
}

// From [outer, from, inner] to [outer, to, inner].
std::vector<uint8_t> resample(std::vector<uint8_t> values, size_t outer, int from, int to, size_t inner) {
    if (from == to) return values;
    std::vector<Filter> filters(to);
    for (int index = 0; index < to; ++index) filters[index] = filter_for(index, from, to);
    std::vector<uint8_t> result(outer * to * inner);
    uint8_t* out = result.data();
    for (size_t block = 0; block < outer; ++block) {
        for (const auto& [first, weights] : filters) {
            const uint8_t* in = &values[(block * from + first) * inner];
            for (size_t i = 0; i < inner; ++i) {
                int sum = 1 << (kFractionBits - 1);
                for (size_t tap = 0; tap < weights.size(); ++tap) sum += weights[tap] * in[tap * inner + i];
                *out++ = static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255));
            }
        }
    }
    return result;
}

}  // namespace

Grid fitted_grid(int width, int height, const ImageFormat& format, int most_cells) {
    const double cell = format.cell(), area = static_cast<double>(width) * height;
    const double largest = std::min(static_cast<double>(format.max_pixels), most_cells * cell * cell);
    const double smallest = std::min(static_cast<double>(format.min_pixels), largest);
    double rows = std::nearbyint(height / cell), cols = std::nearbyint(width / cell);  // ties to even, as in Python
    if (const double rounded = rows * cols * cell * cell; rounded > largest) {
        const double shrink = std::sqrt(area / largest);
        rows = std::max(std::floor(height / shrink / cell), 1.0);
        cols = std::max(std::floor(width / shrink / cell), 1.0);
    } else if (rounded < smallest) {
        const double growth = std::sqrt(smallest / area);
        rows = std::ceil(height * growth / cell);
        cols = std::ceil(width * growth / cell);
    }
    // Rounding up may have overshot.
    Grid grid{static_cast<int>(rows), static_cast<int>(cols)};
    while (grid.cells() > most_cells) --(grid.rows > grid.cols ? grid.rows : grid.cols);
    return grid;
}

Pixels resized(Pixels image, int width, int height) {
    std::vector<uint8_t> narrowed = resample(std::move(image.rgb), image.height, image.width, width, 3);
    return {width, height, resample(std::move(narrowed), 1, image.height, height, size_t{3} * width)};
}

}  // namespace kerf
