// A conversation as chat templates take it.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string_view>

#include "base/json.h"

namespace kerf {

enum class Thinking : uint8_t { off, on, low, medium, high };

// From "off", "on", "low", "medium" or "high". Throws Status::invalid_argument for any other word.
Thinking parse_thinking(std::string_view word);

struct ChatRequest {
    // [{"role", "content", "reasoning_content", "tool_calls": [{"function": {"name", "arguments": {...}}}]}, ...].
    // Content is a string or a list of parts; a call's arguments are an object.
    Json messages;
    Json tools;      // null, or [{"type": "function", "function": {"name", "description", "parameters"}}, ...]
    Json variables;  // null, or an object of further variables for the template
    bool add_generation_prompt = true;
    std::optional<std::time_t> began;  // the time that the template shows; by default the present

    // Reads messages, tools, tool_choice, chat_template_kwargs, reasoning_effort and add_generation_prompt from the
    // body of a chat completion request. Throws Status::invalid_argument, naming the field, if one is malformed.
    static ChatRequest from_openai(const Json& body);

    // Sets enable_thinking and reasoning_effort; a template reads the one it knows. A model that always reasons takes
    // `off` as the lowest effort.
    void set_thinking(Thinking thinking);
};

}  // namespace kerf
