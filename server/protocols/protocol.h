// What a route knows of its protocol: how a request is read, how it is answered, and the shape of an error.
// All else, from the keys to the queue, is the same for every route.
#pragma once

#include "runtime/loaded_model.h"
#include "server/protocols/fields.h"
#include "server/protocols/prompt_scores.h"
#include "server/protocols/response_writer.h"

namespace kerf::server {

struct ServedModel {
    std::string name;
    LoadedModel* loaded = nullptr;
    const Language& language;
    std::optional<Conversation> new_conversation;  // with what --system and --think say
    std::string why_no_conversation;
    std::function<GenerationOptions()> default_options;
    std::shared_ptr<ScoreCache> scores = std::make_shared<ScoreCache>(size_t{32} << 20);
};

// A request that has been admitted, and whose `model` has been checked.
struct Call {
    Fields& fields;
    const ServedModel& model;
    std::string salt;  // of its API key and its `cache_salt`
    int most_replies;  // that the server could ever hold at once
};

// What a request asks for: replies of the model and their writer, or else only a body that is already made.
struct Work {
    std::vector<Request> replies;
    bool stream = false;
    std::shared_ptr<ResponseWriter> writer;
    Json body;

    // In place of `body`, for one that takes long. `check_client` throws if nobody waits for it any more.
    std::function<Json(const std::function<void()>& check_client)> compute_body;
};

struct Protocol {
    std::string_view path;
    const char* prompt_field;

    // Throws Refusal or Error, naming the field at fault.
    Work (*read)(const Call& call);

    Json (*error_body)(const Refusal& refusal);

    bool writes_text = true;

    // The last events of a stream that has failed before it had a writer. Null if the route never streams.
    std::string (*early_failure)(const Refusal& refusal) = nullptr;
};

extern const Protocol kChatCompletions, kCompletions, kResponses, kEmbeddings;  // OpenAI's
extern const Protocol kMessages, kCountTokens;                                  // Anthropic's
extern const Protocol kTokenize, kDetokenize;                                   // vLLM's

inline constexpr const Protocol* kProtocols[] = {&kChatCompletions, &kCompletions, &kResponses,  &kMessages,
                                                 &kCountTokens,     &kTokenize,    &kDetokenize, &kEmbeddings};

// Throws Refusal for a prompt that is empty, or leaves no room for a reply.
void check_length(const std::vector<int>& prompt, std::string_view field, const ServedModel& model);

// Parses the body, and reads it as the protocol says. `client` tells the holders of different API keys apart.
// `ignored` is told what Fields::ignored has. Throws Refusal or Error.
Work read_work(const Protocol& protocol, std::string body, const ServedModel& model, size_t client, int most_replies,
               const std::function<void(const std::string&)>& ignored);

}  // namespace kerf::server
