#include "runtime/images/embeddings.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace kerf {

const PlacedImage* ImageEmbeddings::first_lacking(const Stretch& stretch) const {
    const std::vector<Encoded>& held = held_[stretch.slot];
    for (const PlacedImage& placed : stretch.images)
        if (placed.end() > stretch.begin && placed.first < stretch.end &&
            std::ranges::find(held, placed, &Encoded::placed) == held.end())
            return &placed;
    return nullptr;
}

void ImageEmbeddings::forget_unwanted(const Stretch& stretch) {
    std::erase_if(held_[stretch.slot], [&](const Encoded& old) {
        return old.placed.end() <= stretch.begin || std::ranges::count(stretch.images, old.placed) == 0;
    });
}

void ImageEmbeddings::encode(int slot, const PlacedImage& placed, int tokens, const std::atomic<bool>* cancel) {
    KERF_ASSERT(encoder_ != nullptr);
    last_slot_ = slot;
    // None is under way if either call throws.
    if (std::exchange(under_way_, nullptr) != placed.image) encoder_->begin(*placed.image->pixels());
    if (std::optional<std::vector<float>> rows = encoder_->advance(tokens, cancel))
        held_[slot].push_back({placed, *std::move(rows)});
    else
        under_way_ = placed.image;
}

void ImageEmbeddings::prepare(const Stretch& stretch, const std::atomic<bool>* cancel) {
    forget_unwanted(stretch);
    while (const PlacedImage* placed = first_lacking(stretch))
        encode(stretch.slot, *placed, placed->image->grid.cells(), cancel);
}

void ImageEmbeddings::advance(std::span<const Stretch> stretches, const std::atomic<bool>* cancel) {
    const auto turn = [this](const Stretch& stretch) {
        const PlacedImage* placed = first_lacking(stretch);
        return std::tuple(!placed, placed && placed->image != under_way_, stretch.slot <= last_slot_, stretch.slot);
    };
    const auto next = std::ranges::min_element(stretches, {}, turn);
    if (next == stretches.end() || is_prepared(*next)) return;
    forget_unwanted(*next);
    encode(next->slot, *first_lacking(*next), next->end - next->begin, cancel);
}

const float* ImageEmbeddings::of(int slot, int index) const {
    for (const auto& [placed, rows] : held_[slot])
        if (index >= placed.first && index < placed.end())
            return &rows[static_cast<size_t>(index - placed.first) * encoder_->width()];
    return nullptr;
}

}  // namespace kerf
