// Messages and tools in OpenAI's JSON, which requests, the C API, saved conversations and chat templates all use.
#pragma once

#include <functional>

#include "runtime/chat/message.h"

namespace kerf {

// Runs `read`, and blames the caller, not a file, for JSON of the wrong shape.
void reading_request(const std::function<void()>& read);

// These throw Status::invalid_argument, naming the field.
Messages read_messages(const Json& messages);
Messages read_history(Json messages);  // each message keeps its `original`
Json read_tools(const Json& tools);    // null if there are none, and else the list as it is

// A call's arguments are an object, and an image is a data URL.
Json write_history(const Messages& messages);

// As transformers gives them to a template. An image only marks its place, and reasoning stands under each name that
// templates know it by. Content is one string unless it has images, or `always_parts` is set.
Json write_for_template(const Messages& messages, bool always_parts);

// The function of a tool or a call, with or without OpenAI's wrapping.
const Json& function_of(const Json& tool_or_call);

}  // namespace kerf
