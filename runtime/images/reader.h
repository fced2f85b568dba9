// Preparing images for one loaded model, and putting them into its prompts.
#pragma once

#include <list>
#include <mutex>

#include "runtime/chat/chat_request.h"
#include "runtime/images/prompt.h"

namespace kerf {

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

    // Decodes and resizes the image in a data URL. Throws as check_usable and decode_image do.
    ImagePtr read(std::string_view url, std::string_view name) const;

    // Replaces each placeholder among `tokens` by the cells of the next image. Without images, it changes nothing.
    // Throws as `read` does, Status::invalid_argument if the counts differ, and Status::context_full.
    Prompt place(std::vector<int> tokens, const std::vector<std::string>& urls) const;

    // `tokens` are what the chat template made of `request`.
    Prompt place(std::vector<int> tokens, const ChatRequest& request) const;

private:
    ImagePtr prepare(std::string_view url, std::string_view name) const;

    std::string refusal_;
    ImageFormat format_;
    int most_tokens_ = 0, context_ = 0;

    // Each turn of a chat brings all of its images again, so the latest are kept.
    mutable std::mutex mutex_;
    mutable std::list<std::pair<std::string, ImagePtr>> recent_;  // by the URL's digest, newest first
};

}  // namespace kerf
