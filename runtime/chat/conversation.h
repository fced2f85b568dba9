// Checks a request's messages and tools, and brings them into the form that a template can show whole.
#pragma once

#include <functional>

#include "quant/json.h"

namespace kerf {

// Runs `read`, and blames the caller, not a file, for JSON of the wrong shape.
void reading_request(const std::function<void()>& read);

// Both throw Status::invalid_argument, naming the field, and leave their own results as they are.
//
// Messages lose their null members. `developer` becomes `system`; content of text alone becomes one string, and an
// image {"type": "image", "url"}; a call's arguments become an object; reasoning is given under each name that
// templates know it by.
Json checked_messages(const Json& messages);
Json checked_tools(const Json& tools);  // null if there are none

// The function of a tool or a call, with or without OpenAI's wrapping.
const Json& function_of(const Json& tool_or_call);

// What follows takes checked messages and tools.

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
