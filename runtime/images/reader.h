// Preparing images for one loaded model, and putting them into its prompts.
#pragma once

#include <mutex>

#include "base/lru_cache.h"
#include "runtime/images/prompt.h"

namespace kerf {

// Each turn of a chat brings all of its images again, so it remembers the files that it has decoded. Calls with
// different salts share none of that, so that the time of one tells nothing of another's images.
// Any number of threads may use one, also while the engine computes.
class ImageReader {
public:
    // For a model that takes no images: `refusal` says why.
    explicit ImageReader(std::string refusal) : refusal_(std::move(refusal)) {}
    ImageReader(const ImageFormat& format, int most_tokens, int context)
        : format_(format), most_tokens_(most_tokens), context_(context) {}

    // For one image; 0 if the model takes none.
    int most_tokens() const { return most_tokens_; }

    // Throws Status::unsupported, saying why, if it takes none.
    void check_usable() const;

    // Decodes and resizes. Throws as check_usable, ImageFile::bytes and decode_image do.
    ImagePtr read(const ImageFile& file, std::string_view name, std::string_view salt = {}) const;

    // Replaces each placeholder among `tokens` by the cells of the next image. Without images, it changes nothing.
    // Throws as `read` does, Status::invalid_argument if the counts differ, and Status::context_full.
    Prompt place(std::vector<int> tokens, std::span<const ImageFile> files, std::string_view salt = {}) const;

private:
    // What a prompt needs of an image.
    struct Cells {
        Grid grid;
        std::vector<int> tokens;
    };

    ImagePtr decode(const ImageFile& file, std::string_view name, const std::string& key) const;
    ImagePtr image_of(const ImageFile& file, const Cells& cells, std::shared_ptr<const Pixels> pixels) const;

    std::string refusal_;
    ImageFormat format_;
    int most_tokens_ = 0, context_ = 0;

    // Both by digest and salt. At 1,024 tokens an image, they hold about 4,000 images and 30.
    mutable LruCache<Cells> cells_{size_t{16} << 20};
    mutable LruCache<Pixels> pixels_{size_t{96} << 20};
    mutable std::mutex decoding_;  // so that only one image is ever at its full size
};

}  // namespace kerf
