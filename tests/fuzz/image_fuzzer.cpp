// Image files: their sizes and orientation, and then their pixels.
#include "base/os/files.h"
#include "runtime/images/decode.h"
#include "tests/fuzz/fuzzer.h"

namespace kerf::fuzz {

std::vector<std::string> seeds() {
    std::vector<std::string> files;
    for (const char* name :
         {"alpha.png", "palette.png", "orientation_6.png", "grey.jpg", "progressive.jpg", "turned.jpg", "webcam.jpg",
          "cmyk.jpg", "xmp.png", "turned.webp", "alpha.webp", "animated.webp", "palette.gif"})
        files.push_back(read_file(text("tests/data/images/{}", name), kMaxImageBytes));
    return files;
}

void parse(std::string_view input) {
    constexpr int64_t kLongestSide = 256;  // more pixels take longer, on the same paths
    const ImageMetadata metadata = check_image(input, "the input");
    KERF_ASSERT(metadata.orientation() >= 1 && metadata.orientation() <= 8);
    if (metadata.width > kLongestSide || metadata.height > kLongestSide) return;
    const Pixels pixels = decode_image(input, "the input");
    KERF_ASSERT(int64_t{pixels.width} * pixels.height == metadata.width * metadata.height);
}

}  // namespace kerf::fuzz
