#include "runtime/images/reader.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/setting.h"
#include "runtime/images/decode.h"

namespace kerf {
namespace {

// Each token has 28 bits of the pixels' digest, which repeats.
std::vector<int> tokens_for(const Pixels& pixels, int cells) {
    constexpr size_t kDigits = 7;
    Checksum checksum = Checksum::sha256();
    checksum.update(text("{} {}\n", pixels.width, pixels.height));
    checksum.update({reinterpret_cast<const char*>(pixels.rgb.data()), pixels.rgb.size()});
    const std::string digest = checksum.digest();
    std::vector<int> tokens(cells);
    for (size_t cell = 0; cell < tokens.size(); ++cell)
        tokens[cell] = -1 - std::stoi(digest.substr(cell % (digest.size() / kDigits) * kDigits, kDigits), nullptr, 16);
    return tokens;
}

}  // namespace

void ImageReader::check_usable() const {
    if (most_tokens_ == 0) throw Error(Status::unsupported, "this model takes no images: {}", refusal_);
}

ImagePtr ImageReader::image_of(const ImageFile& file, const Cells& cells, std::shared_ptr<const Pixels> pixels) const {
    return std::make_shared<Image>(Image{.file = file,
                                         .grid = cells.grid,
                                         .width = cells.grid.cols * format_.cell(),
                                         .height = cells.grid.rows * format_.cell(),
                                         .tokens = cells.tokens,
                                         .decoded = std::move(pixels)});
}

ImagePtr ImageReader::decode(const ImageFile& file, std::string_view name, const std::string& key) const {
    Pixels whole = decode_image(file.bytes(name), name);
    if (std::max(whole.width, whole.height) > kMaxAspect * std::min(whole.width, whole.height))
        throw Error(Status::unsupported,
                    "{} has {} x {} pixels, and one side may be at most {} times the other; crop it", name, whole.width,
                    whole.height, kMaxAspect);
    const int low_side = std::max(ImageFile::kLowDetailSide / format_.cell(), 1);
    const int most_cells = file.low_detail ? std::min(low_side * low_side, most_tokens_) : most_tokens_;
    const Grid grid = fitted_grid(whole.width, whole.height, format_, most_cells);
    const auto pixels =
        std::make_shared<Pixels>(resized(std::move(whole), grid.cols * format_.cell(), grid.rows * format_.cell()));
    const auto cells = std::make_shared<Cells>(Cells{grid, tokens_for(*pixels, grid.cells())});
    pixels_.insert(key, pixels, pixels->rgb.size());
    cells_.insert(key, cells, cells->tokens.size() * sizeof(int));
    return image_of(file, *cells, pixels);
}

ImagePtr ImageReader::read(const ImageFile& file, std::string_view name, std::string_view salt) const {
    check_usable();
    const std::string key = text("{} {} {}", file.digest(), file.low_detail, salt);
    std::shared_ptr<const Cells> cells = cells_.find(key);
    if (!cells) {
        const std::lock_guard lock(decoding_);
        cells = cells_.find(key);  // another thread may have been at the same file
        if (!cells) return decode(file, name, key);
    }
    return image_of(file, *cells, pixels_.find(key));
}

Prompt ImageReader::place(std::vector<int> tokens, std::span<const ImageFile> files, std::string_view salt) const {
    if (files.empty()) return tokens;
    check_usable();
    if (const auto places = std::ranges::count(tokens, format_.placeholder); places != std::ssize(files))
        throw Error(Status::invalid_argument,
                    "the number of images is {}, and that of their placeholders (token {}) in the prompt is {}",
                    files.size(), format_.placeholder, places);
    Prompt prompt;
    for (const int token : tokens) {
        if (token != format_.placeholder) {
            prompt.tokens.push_back(token);
            continue;
        }
        const size_t index = prompt.images.size();
        const ImagePtr image = read(files[index], text("image {}", index + 1), salt);
        prompt.images.push_back({static_cast<int>(prompt.tokens.size()), image});
        prompt.tokens.insert(prompt.tokens.end(), image->tokens.begin(), image->tokens.end());
        if (std::ssize(prompt.tokens) > context_)
            throw Error(Status::context_full,
                        "up to image {} the prompt has {} tokens, and the context is {}; raise {}, or lower {}",
                        index + 1, prompt.tokens.size(), context_, setting(Setting::context),
                        setting(Setting::image_tokens));
    }
    return prompt;
}

}  // namespace kerf
