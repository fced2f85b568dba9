// An image as a message holds it: the bytes of its file.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace kerf {

// Copies share the bytes, which never change. `name` stands for the image in errors.
class ImageFile {
public:
    explicit ImageFile(std::string bytes);

    // From "data:image/png;base64,...". kerf fetches nothing that a message names, so any other URL gives a file that
    // only marks an image's place, which is enough to count a prompt's text or to keep a history.
    static ImageFile from_url(std::string_view url);

    // Throws Status::invalid_argument if its URL did not hold it.
    std::string_view bytes(std::string_view name) const;

    // The SHA-256 of the bytes.
    const std::string& digest() const { return content_->digest; }

    // As a data URL. Throws as `bytes` and media_type do.
    std::string url(std::string_view name) const;

    // OpenAI's `"detail": "low"`: the model is to see no more pixels than a square of this side has.
    static constexpr int kLowDetailSide = 512;
    bool low_detail = false;

private:
    struct Content {
        std::string bytes, digest;
        const char* fault = nullptr;  // of the URL
    };

    explicit ImageFile(Content content) : content_(std::make_shared<const Content>(std::move(content))) {}

    std::shared_ptr<const Content> content_;
};

}  // namespace kerf
