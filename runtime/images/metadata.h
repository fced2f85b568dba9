// What an image's file says of it, short of the pixels.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace kerf {

// It refers to the file.
struct ImageMetadata {
    int64_t width = 0, height = 0;
    std::string_view exif, xmp;
    bool complete = false;  // the file reaches to the end of the image

    // What some writers leave out and other decoders take for granted. stb_image needs it inserted at that offset.
    std::string omitted;
    size_t omitted_at = 0;

    // As EXIF numbers them, 1 to 8. XMP counts where EXIF is silent.
    int orientation() const;
};

// Each takes any bytes, and gives what it can find.
ImageMetadata read_png_metadata(std::string_view file);
ImageMetadata read_jpeg_metadata(std::string_view file);
ImageMetadata read_gif_metadata(std::string_view file);

// A decoder lends it the pixels, [height, width, 4].
using RgbaSink = std::function<void(const uint8_t* rgba, int width, int height)>;

}  // namespace kerf
