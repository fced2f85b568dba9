// A conversation as chat templates take it.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string_view>

#include "base/json.h"
#include "runtime/chat/message.h"

namespace kerf {

enum class Thinking : uint8_t { off, on, low, medium, high };

// From "off", "on", "low", "medium" or "high". Throws Status::invalid_argument for any other word.
Thinking parse_thinking(std::string_view word);

enum class PromptEnd : uint8_t {
    new_reply,            // with the opening of the assistant's next message
    after_last_message,   // with no such opening
    inside_last_message,  // with that message's text, which the reply continues
    inside_reasoning,     // with that message's reasoning, which was cut off before any answer
};

// What becomes of a chat whose prompt outgrows the context.
enum class Overflow : uint8_t { refuse, drop };

struct ChatRequest {
    Messages messages;
    Json tools;      // as read_tools gives them
    Json variables;  // null, or an object of further variables for the template
    PromptEnd end = PromptEnd::new_reply;
    std::optional<std::time_t> began;  // the time that the template shows; by default the present
    Overflow overflow = Overflow::refuse;

    // The members of a chat completion request that `from_openai` reads.
    static constexpr std::string_view kOpenAiFields[] = {"messages",
                                                         "tools",
                                                         "tool_choice",
                                                         "reasoning_effort",
                                                         "chat_template_kwargs",
                                                         "add_generation_prompt",
                                                         "continue_final_message"};

    // Throws Status::invalid_argument, naming the field, if one is malformed.
    static ChatRequest from_openai(const Json& body);

    // Sets enable_thinking and reasoning_effort; a template reads the one it knows. A model that always reasons takes
    // `off` as the lowest effort. Nothing leaves it to the template.
    void set_thinking(std::optional<Thinking> thinking);

    // The same from an API's word, "none" to "max". Throws Status::invalid_argument, naming `field`, for any other.
    void set_effort(const Json& effort, std::string_view field);
};

}  // namespace kerf
