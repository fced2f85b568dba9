// stb_image, fenced in: PNG, JPEG and GIF only, no global symbols, bounded memory, and an Error instead of an abort.
#pragma once

#include "runtime/images/metadata.h"

namespace kerf {

// Of an animation, the first frame. The decoder may take only the memory that `expected_pixels` justify, so a small
// file cannot inflate without bound. Throws Status::bad_file, with `name`, if it fails.
void decode_with_stb(std::string_view file, std::string_view name, int64_t expected_pixels, const RgbaSink& use);

}  // namespace kerf
