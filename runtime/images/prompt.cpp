#include "runtime/images/prompt.h"

#include <algorithm>

namespace kerf {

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
