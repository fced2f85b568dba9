// stb_image, fenced in: PNG and JPEG only, no global symbols, bounded memory, and an Error instead of an abort.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace kerf {

// Lends `use` the pixels, [height, width, 4]. The decoder may take only the memory that `expected_pixels` justify, so a
// small file cannot inflate without bound. Throws Status::bad_file, with `name`, if it fails.
void decode_with_stb(std::string_view file, std::string_view name, int64_t expected_pixels,
                     const std::function<void(const uint8_t* rgba, int width, int height)>& use);

}  // namespace kerf
