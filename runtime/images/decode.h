// From the bytes of a PNG, JPEG, WebP or GIF file to pixels, as a viewer would show them.
#pragma once

#include <string_view>

#include "models/vision/encoder.h"
#include "runtime/images/metadata.h"

namespace kerf {

constexpr uint64_t kMaxImageBytes = uint64_t{64} << 20;
constexpr int64_t kMaxImagePixels = int64_t{8192} * 8192;

// Such as "image/png". Throws Status::unsupported for another format, which it names if it can, and for a file
// that is too large. `name` stands for the image in errors.
const char* media_type(std::string_view file, std::string_view name);

// What can be told without decoding. Throws as media_type does, also for too many pixels, and Status::bad_file if the
// file is cut short.
ImageMetadata check_image(std::string_view file, std::string_view name);

// Upright by its orientation, and with any transparency flattened on white. Throws as check_image does, and
// Status::bad_file for any other damage.
Pixels decode_image(std::string_view file, std::string_view name);

}  // namespace kerf
