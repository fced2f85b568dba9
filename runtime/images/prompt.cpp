#include "runtime/images/prompt.h"

#include <algorithm>

#include "runtime/images/decode.h"

namespace kerf {

std::shared_ptr<const Pixels> Image::pixels() const {
    if (decoded) return decoded;
    constexpr std::string_view kName = "an image";
    return std::make_shared<Pixels>(resized(decode_image(file.bytes(kName), kName), width, height));
}

Position rotary_position(std::span<const PlacedImage> images, int index) {
    int lag = 0;  // of the position behind the index
    for (const PlacedImage& placed : images) {
        if (index < placed.first) break;
        const Grid& grid = placed.image->grid;
        const int start = placed.first - lag, cell = index - placed.first;
        if (cell < grid.cells()) return {start, start + cell / grid.cols, start + cell % grid.cols};
        lag += grid.cells() - std::max(grid.rows, grid.cols);
    }
    return {index - lag, index - lag, index - lag};
}

}  // namespace kerf
