#include "runtime/images/decode.h"

#include "base/error.h"
#include "runtime/images/stb.h"
#include "runtime/images/webp.h"

namespace kerf {
namespace {

using namespace std::string_view_literals;

struct Signature {
    size_t offset;
    std::string_view bytes;

    bool is_in(std::string_view file) const { return file.size() > offset && file.substr(offset).starts_with(bytes); }
};

struct Format {
    Signature signature;
    const char* media_type;
    ImageMetadata (*read_metadata)(std::string_view file);
};
constexpr Format kFormats[] = {{{0, "\x89PNG\r\n\x1a\n"}, "image/png", read_png_metadata},
                               {{0, "\xff\xd8\xff"}, "image/jpeg", read_jpeg_metadata},
                               {{8, "WEBP"}, "image/webp", read_webp_metadata},
                               {{0, "GIF8"}, "image/gif", read_gif_metadata}};

constexpr std::pair<Signature, const char*> kOtherFormats[] = {
    {{4, "ftypavi"}, "AVIF"},     {{4, "ftyphe"}, "HEIC"},    {{4, "ftypmif1"}, "HEIF"}, {{4, "ftyp"}, "video"},
    {{0, "BM"}, "BMP"},           {{0, "II*\0"sv}, "TIFF"},   {{0, "MM\0*"sv}, "TIFF"},  {{0, "\xff\x0a"}, "JPEG XL"},
    {{4, "JXL "}, "JPEG XL"},     {{4, "jP  "}, "JPEG 2000"}, {{0, "%PDF"}, "PDF"},      {{0, "<svg"}, "SVG"},
    {{0, "<?xml"}, "SVG or XML"}, {{0, "8BPS"}, "Photoshop"}};

const Format& format_of(std::string_view file, std::string_view name) {
    if (file.size() > kMaxImageBytes)
        throw Error(Status::unsupported, "{} is larger than {}, the limit for an image; scale it down", name,
                    bytes_text(kMaxImageBytes));
    for (const Format& format : kFormats)
        if (format.signature.is_in(file)) return format;
    for (const auto& [signature, other] : kOtherFormats)
        if (signature.is_in(file)) throw Error(Status::unsupported, "{} is {}; convert it to PNG or JPEG", name, other);
    throw Error(Status::unsupported, "{} is {}", name, file.empty() ? "empty" : "neither PNG, JPEG, WebP nor GIF");
}

uint8_t on_white(int color, int alpha) {
    return static_cast<uint8_t>((color * alpha + 255 * (255 - alpha) + 127) / 255);
}

// EXIF numbers the eight ways in which stored rows and columns may lie from 1, which is upright.
Pixels upright_on_white(const uint8_t* rgba, int width, int height, int orientation) {
    const bool transposed = orientation >= 5;
    const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    Pixels image{transposed ? height : width, transposed ? width : height};
    image.rgb.resize(size_t{3} * width * height);
    uint8_t* out = image.rgb.data();
    for (int y = 0; y < image.height; ++y) {
        for (int x = 0; x < image.width; ++x) {
            const int64_t col = transposed ? y : x, row = transposed ? x : y;
            const uint8_t* pixel =
                rgba + 4 * ((from_bottom ? height - 1 - row : row) * width + (from_right ? width - 1 - col : col));
            for (int channel = 0; channel < 3; ++channel) *out++ = on_white(pixel[channel], pixel[3]);
        }
    }
    return image;
}

}  // namespace

const char* media_type(std::string_view file, std::string_view name) { return format_of(file, name).media_type; }

ImageMetadata check_image(std::string_view file, std::string_view name) {
    ImageMetadata metadata = format_of(file, name).read_metadata(file);
    if (metadata.width > kMaxImagePixels / std::max<int64_t>(metadata.height, 1))
        throw Error(Status::unsupported, "{} has {} x {} pixels, and the limit is {} in all; scale it down", name,
                    metadata.width, metadata.height, kMaxImagePixels);
    if (!metadata.complete) throw Error(Status::bad_file, "{} is damaged or cut short", name);
    return metadata;
}

Pixels decode_image(std::string_view file, std::string_view name) {
    const ImageMetadata metadata = check_image(file, name);
    Pixels image;
    const RgbaSink take = [&](const uint8_t* rgba, int width, int height) {
        // The limits were applied to the size that kerf read.
        if (width != metadata.width || height != metadata.height)
            throw Error(Status::bad_file, "{} is damaged: it states two sizes", name);
        image = upright_on_white(rgba, width, height, metadata.orientation());
    };
    if (media_type(file, name) == "image/webp"sv) {
        decode_webp(file, name, take);
    } else {
        const std::string whole = std::string(file).insert(metadata.omitted_at, metadata.omitted);
        decode_with_stb(whole, name, metadata.width * metadata.height, take);
    }
    return image;
}

}  // namespace kerf
