// From the body of a completion request to a task. No field is ignored unless it cannot change the result.
#pragma once

#include "runtime/chat/prompt_builder.h"
#include "server/scheduler.h"

namespace kerf::server {

enum class Endpoint : uint8_t { chat, text };

struct ServedModel {
    std::string name;
    bool any_name = true;  // whether a request may call it something else
    int context = 0, vocabulary = 0;
    Device device;
    const PromptBuilder* prompts = nullptr;
    const Language& language;
    std::optional<Conversation> new_conversation;  // with what --system and --think say
    std::string why_no_conversation;
    std::function<GenerationOptions()> default_options;

    // Throws Refusal if that is another model.
    void check_name(const std::string& requested) const;
};

struct CompletionRequest {
    Task task;
    bool stream = false, stream_usage = false;
};

// Throws Refusal or Error, naming the field at fault.
CompletionRequest read_completion_request(std::string_view body, Endpoint endpoint, const ServedModel& model);

}  // namespace kerf::server
