// A random fixture that can chat. What it says is noise, but it depends on every token that it has read.
#pragma once

#include "runtime/chatting.h"
#include "tests/support/support.h"

namespace kerf::test {

// Both rewrite the past as the published ones do: reasoning is shown only after the user's last message.
extern const char* const kChatMlTemplate;
extern const char* const kHarmonyTemplate;

// The files of one of tests/data/models, with a vocabulary for tests/data/tokenizer and harmony's tokens.
class ChatModel {
public:
    // Models that differ in `variant` differ in their weights.
    explicit ChatModel(const std::string& fixture, const std::string& chat_template = kChatMlTemplate, int variant = 0);

    const std::filesystem::path& path() const { return folder_.path(); }

private:
    TempFolder folder_;
};

// A checkpoint, loaded.
struct Talker {
    explicit Talker(const std::filesystem::path& path, PlanOptions options = {.precise = true},
                    std::optional<uint64_t> snapshot_memory = {}, int spare_slots = 0);

    // Adds the model's greedy reply, of a few tokens, and keeps its `logprobs`.
    GenerationStats reply(Conversation& conversation);

    void forget() { engine.pause().cache().clear(); }

    Conversation new_conversation() const { return Conversation(language.chat_template()); }

    std::unique_ptr<Checkpoint> checkpoint;
    Language language;
    Engine engine;
    TokenCache token_cache{size_t{64} << 20};
    PromptBuilder prompts{language.tokenizer(), token_cache, engine.images(), engine.context()};
    std::vector<float> logprobs;  // of the likeliest few at each token
};

// From OpenAI's JSON.
Message message_from(std::string_view json);

// One of tests/data/images.
ImageFile image_named(const std::string& name);

}  // namespace kerf::test
