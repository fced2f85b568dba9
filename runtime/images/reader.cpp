#include "runtime/images/reader.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "runtime/chat/message_checks.h"
#include "runtime/chat/message_rewrites.h"
#include "runtime/images/data_url.h"
#include "runtime/images/decode.h"

namespace kerf {
namespace {

constexpr int kMostKeptCells = 1 << 15;  // 96 MiB at Qwen's 32 x 32 pixels

std::string digest_of(std::string_view heading, std::string_view bytes) {
    Checksum checksum = Checksum::sha256();
    checksum.update(heading);
    checksum.update(bytes);
    return checksum.digest();
}

// Each token has 28 bits of the digest, which repeats.
std::vector<int> tokens_for(const Pixels& pixels, int cells) {
    constexpr size_t kDigits = 7;
    const std::string digest = digest_of(text("{} {}\n", pixels.width, pixels.height),
                                         {reinterpret_cast<const char*>(pixels.rgb.data()), pixels.rgb.size()});
    std::vector<int> tokens(cells);
    for (size_t cell = 0; cell < tokens.size(); ++cell)
        tokens[cell] = -1 - std::stoi(digest.substr(cell % (digest.size() / kDigits) * kDigits, kDigits), nullptr, 16);
    return tokens;
}

}  // namespace

void ImageReader::check_usable() const {
    if (most_tokens_ == 0) throw Error(Status::unsupported, "this model takes no images: {}", refusal_);
}

ImagePtr ImageReader::prepare(std::string_view url, std::string_view name) const {
    Pixels pixels = decode_image(file_in_url(url, name), name);
    if (std::max(pixels.width, pixels.height) > kMaxAspect * std::min(pixels.width, pixels.height))
        throw Error(Status::unsupported,
                    "{} has {} x {} pixels, and one side may be at most {} times the other; crop it", name,
                    pixels.width, pixels.height, kMaxAspect);
    const Grid grid = fitted_grid(pixels.width, pixels.height, format_, most_tokens_);
    pixels = resized(std::move(pixels), grid.cols * format_.cell(), grid.rows * format_.cell());
    std::vector<int> tokens = tokens_for(pixels, grid.cells());
    return std::make_shared<Image>(Image{std::move(pixels), grid, std::move(tokens)});
}

ImagePtr ImageReader::read(std::string_view url, std::string_view name) const {
    check_usable();
    const std::string digest = digest_of("", url);
    const std::lock_guard lock(mutex_);  // also while decoding, so that only one image is ever at its full size
    if (const auto known = std::ranges::find_if(recent_, [&](const auto& entry) { return entry.first == digest; });
        known != recent_.end()) {
        recent_.splice(recent_.begin(), recent_, known);
        return known->second;
    }
    ImagePtr image = prepare(url, name);
    recent_.emplace_front(digest, image);
    int cells = 0;
    const auto is_too_many = [&](const auto& entry) { return (cells += entry.second->grid.cells()) > kMostKeptCells; };
    recent_.erase(std::ranges::find_if(recent_, is_too_many), recent_.end());
    return image;
}

Prompt ImageReader::place(std::vector<int> tokens, const std::vector<std::string>& urls) const {
    if (urls.empty()) return tokens;
    check_usable();
    if (const auto places = std::ranges::count(tokens, format_.placeholder); places != std::ssize(urls))
        throw Error(Status::invalid_argument,
                    "the number of images is {}, and that of their placeholders (token {}) in the prompt is {}",
                    urls.size(), format_.placeholder, places);
    Prompt prompt;
    for (const int token : tokens) {
        if (token != format_.placeholder) {
            prompt.tokens.push_back(token);
            continue;
        }
        const size_t index = prompt.images.size();
        const ImagePtr image = read(urls[index], text("image {}", index + 1));
        prompt.images.push_back({static_cast<int>(prompt.tokens.size()), image});
        prompt.tokens.insert(prompt.tokens.end(), image->tokens.begin(), image->tokens.end());
        if (std::ssize(prompt.tokens) > context_)
            throw Error(Status::context_full,
                        "up to image {} the prompt has {} tokens, and the context is {}; raise --ctx, or lower "
                        "--image-tokens",
                        index + 1, prompt.tokens.size(), context_);
    }
    return prompt;
}

Prompt ImageReader::place(std::vector<int> tokens, const ChatRequest& request) const {
    return place(std::move(tokens), image_urls(checked_messages(request.messages)));
}

}  // namespace kerf
