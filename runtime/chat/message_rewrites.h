// Fits checked messages and tools to what a template can show whole.
#pragma once

#include "base/json.h"

namespace kerf {

std::vector<std::string> image_urls(const Json& messages);

// A template needs only to know where an image stands.
Json without_image_urls(const Json& messages);

// For a template that shows only a first system message: joins all of them into one, at the start.
Json with_one_system_message(const Json& messages);

// For GPT-OSS's template, which shows only a message's first call, and refuses text beside reasoning there.
Json with_one_call_per_message(const Json& messages);

// For a template that needs OpenAI's wrapping and a description of every tool.
Json with_descriptions(const Json& tools);

}  // namespace kerf
