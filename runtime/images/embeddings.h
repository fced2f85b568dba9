// What a step needs of the images in its sequences.
#pragma once

#include "runtime/images/prompt.h"

namespace kerf {

// An image is encoded when a slot reaches it, and its embeddings are kept until the slot has passed it.
class ImageEmbeddings {
public:
    // Tokens [begin, end) of a slot's sequence, which has these images.
    struct Stretch {
        int slot = 0;
        std::span<const PlacedImage> images;
        int begin = 0, end = 0;
    };

    // The encoder is loaded, or null if no image will come.
    ImageEmbeddings(std::unique_ptr<ImageEncoder> encoder, int slots) : encoder_(std::move(encoder)), held_(slots) {}

    // Encodes all that the stretch lacks.
    void prepare(const Stretch& stretch, const std::atomic<bool>* cancel);

    // Takes one image that a stretch lacks a slice further. The tower holds one at a time, and stays with it for as
    // long as it is wanted; then the next slot has its turn.
    void advance(std::span<const Stretch> stretches, const std::atomic<bool>* cancel);

    bool is_prepared(const Stretch& stretch) const { return first_lacking(stretch) == nullptr; }

    // The embedding of a token of a prepared stretch, or null for text.
    const float* of(int slot, int index) const;

private:
    struct Encoded {
        PlacedImage placed;
        std::vector<float> rows;
    };

    const PlacedImage* first_lacking(const Stretch& stretch) const;
    void forget_unwanted(const Stretch& stretch);
    void encode(int slot, const PlacedImage& placed, int tokens, const std::atomic<bool>* cancel);

    std::unique_ptr<ImageEncoder> encoder_;
    std::vector<std::vector<Encoded>> held_;  // by slot
    ImagePtr under_way_;                      // in the encoder
    int last_slot_ = -1;                      // that the encoder worked for
};

}  // namespace kerf
