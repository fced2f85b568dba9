// What a step needs of the images in its sequences.
#pragma once

#include "runtime/images/prompt.h"

namespace kerf {

// An image is encoded when a slot reaches it, and its embeddings are kept until the slot has passed it.
class ImageEmbeddings {
public:
    // The encoder is loaded, or null if no image will come.
    ImageEmbeddings(std::unique_ptr<ImageEncoder> encoder, int slots) : encoder_(std::move(encoder)), held_(slots) {}

    // For a step that feeds the slot tokens [begin, end) of a sequence with these images.
    void prepare(int slot, std::span<const PlacedImage> images, int begin, int end, const std::atomic<bool>* cancel);

    // The embedding of one of those tokens, or null for text.
    const float* of(int slot, int index) const;

private:
    struct Encoded {
        PlacedImage placed;
        std::vector<float> rows;
    };

    std::unique_ptr<ImageEncoder> encoder_;
    std::vector<std::vector<Encoded>> held_;  // by slot
};

}  // namespace kerf
