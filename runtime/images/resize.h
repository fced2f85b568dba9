// Bringing an image to the size that the vision tower takes.
#pragma once

#include "models/vision/encoder.h"

namespace kerf {

constexpr int kMaxAspect = 200;

struct Grid {
    int rows = 0, cols = 0;  // in cells

    int cells() const { return rows * cols; }
};

// As transformers chooses it: the nearest whole cells, scaled into the format's range of areas. Never over
// `most_cells`.
Grid fitted_grid(int width, int height, const ImageFormat& format, int most_cells);

// Bicubic, with antialiasing. It gives the same bytes as Pillow.
Pixels resized(Pixels image, int width, int height);

}  // namespace kerf
