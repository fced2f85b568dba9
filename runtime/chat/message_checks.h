// Checks a request's messages and tools, and brings them into one form.
#pragma once

#include <functional>

#include "base/json.h"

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

// Under each name that templates know it by.
void set_reasoning(Json& message, const std::string& reasoning);

}  // namespace kerf
