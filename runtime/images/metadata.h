// What a PNG or JPEG file says of its image, short of the pixels.
#pragma once

#include <cstdint>
#include <string_view>

namespace kerf {

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";

struct ImageMetadata {
    int64_t width = 0, height = 0;
    int orientation = 1;    // as EXIF numbers them, 1 to 8
    bool complete = false;  // the mark that ends the image is there
};

// It takes any bytes, and gives what it can find.
ImageMetadata read_metadata(std::string_view file);

}  // namespace kerf
