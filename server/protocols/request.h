// From the body of a completion request to a task. No field is ignored unless it cannot change the result.
#pragma once

#include "runtime/loaded_model.h"
#include "server/refusal.h"

namespace kerf::server {

enum class Endpoint : uint8_t { chat, text };

struct ServedModel {
    std::string name;
    bool any_name = true;  // whether a request may call it something else
    LoadedModel* loaded = nullptr;
    const Language& language;
    std::optional<Conversation> new_conversation;  // with what --system and --think say
    std::string why_no_conversation;
    std::function<GenerationOptions()> default_options;

    // Throws Refusal if that is another model.
    void check_name(const std::string& requested) const;
};

struct CompletionRequest {
    Request task;
    bool stream = false, stream_usage = false;
};

// The field that holds an endpoint's prompt.
inline const char* prompt_field(Endpoint endpoint) { return endpoint == Endpoint::chat ? "messages" : "prompt"; }

// Throws Refusal or Error, naming the field at fault. `client` tells the holders of different API keys apart.
CompletionRequest read_completion_request(std::string_view body, Endpoint endpoint, const ServedModel& model,
                                          size_t client);

}  // namespace kerf::server
