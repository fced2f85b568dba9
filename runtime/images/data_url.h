// Images inside messages. As in OpenAI's requests, they are data URLs: "data:image/png;base64,...".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace kerf {

// The URL for the bytes of a PNG or JPEG file. Throws, with `name`, as media_type does.
std::string image_url(std::string_view file, std::string_view name);

// The bytes again. Throws Status::invalid_argument for any other URL: kerf fetches nothing that a message names.
std::string file_in_url(std::string_view url, std::string_view name);

// A message's content: the images, and then the text. Without images it is just the text.
Json content_with_images(const std::vector<std::string>& urls, const std::string& message);

}  // namespace kerf
