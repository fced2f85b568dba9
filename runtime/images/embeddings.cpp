#include "runtime/images/embeddings.h"

#include <algorithm>

#include "ggml/base/error.h"

namespace kerf {

void ImageEmbeddings::prepare(int slot, std::span<const PlacedImage> images, int begin, int end,
                              const std::atomic<bool>* cancel) {
    std::vector<Encoded> before = std::move(held_[slot]);
    held_[slot].clear();
    for (const PlacedImage& placed : images) {
        if (placed.end() <= begin || placed.first >= end) continue;
        KERF_ASSERT(encoder_ != nullptr);
        const auto known = std::ranges::find_if(before, [&](const Encoded& old) {
            return old.placed.first == placed.first && old.placed.image == placed.image;
        });
        held_[slot].push_back(
            {placed, known != before.end() ? std::move(known->rows) : encoder_->encode(placed.image->pixels, cancel)});
    }
}

const float* ImageEmbeddings::of(int slot, int index) const {
    for (const auto& [placed, rows] : held_[slot])
        if (index >= placed.first && index < placed.end())
            return &rows[static_cast<size_t>(index - placed.first) * encoder_->width()];
    return nullptr;
}

}  // namespace kerf
