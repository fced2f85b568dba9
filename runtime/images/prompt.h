// A sequence of tokens, some of which are the cells of images.
#pragma once

#include <memory>
#include <span>

#include "runtime/images/image_file.h"
#include "runtime/images/resize.h"

namespace kerf {

// An image at the size that one model takes it in.
struct Image {
    ImageFile file;
    Grid grid;
    int width = 0, height = 0;  // in pixels

    // One for each cell. They are negative, and come from a hash of the pixels, so that prefix reuse, which compares
    // tokens, tells images apart.
    std::vector<int> tokens;

    // Null for an image that was decoded too long ago. Its state is then likely to be in the prefix cache.
    std::shared_ptr<const Pixels> decoded;

    // For the vision tower: `decoded`, or else the file, decoded again.
    std::shared_ptr<const Pixels> pixels() const;
};

using ImagePtr = std::shared_ptr<const Image>;

struct PlacedImage {
    int first;  // among the sequence's tokens
    ImagePtr image;

    int end() const { return first + image->grid.cells(); }
    bool operator==(const PlacedImage&) const = default;
};

struct Prompt {
    Prompt(std::vector<int> of_text = {}) : tokens(std::move(of_text)) {}

    std::vector<int> tokens;
    std::vector<PlacedImage> images;  // in order
};

// An image that begins at p puts its cell (row, col) at (p, p + row, p + col), and text goes on after the largest.
Position rotary_position(std::span<const PlacedImage> images, int index);

}  // namespace kerf
