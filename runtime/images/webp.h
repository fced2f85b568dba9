// WebP, through libwebp.
#pragma once

#include "runtime/images/metadata.h"

namespace kerf {

ImageMetadata read_webp_metadata(std::string_view file);

// Of an animation, the first frame. Throws Status::bad_file, with `name`, if it fails.
void decode_webp(std::string_view file, std::string_view name, const RgbaSink& use);

}  // namespace kerf
