// A conversation on an engine: getting its next reply, and saving it with what the model has computed for it.
#pragma once

#include "runtime/chat/prompt_builder.h"
#include "runtime/engine/engine.h"
#include "runtime/model_identity.h"

namespace kerf {

// Generates the assistant's next message and adds it, unless it is cancelled before it has any text.
ReplyOutcome reply_to(Conversation& conversation, const PromptBuilder& prompts, Engine& engine,
                      const Language& language, const GenerationOptions& options, const ReplyListener& listener);

// The same, but goes on with the last message, which is the assistant's. The listener and the outcome get what is new.
ReplyOutcome continue_reply(Conversation& conversation, const PromptBuilder& prompts, Engine& engine,
                            const Language& language, const GenerationOptions& options, const ReplyListener& listener);

// Replaces an earlier conversation at `path` in a single step, and refuses to replace any other file. Returns the
// number of tokens whose state it saved: those that the engine has at hand and that the next prompt will begin with.
int save_conversation(const std::filesystem::path& path, const Conversation& conversation, const PromptBuilder& prompts,
                      Engine& engine, const ModelIdentity& model, const std::atomic<bool>* cancel = nullptr);

struct Restored {
    int tokens = 0;    // that need not be computed again
    std::string note;  // why the saved state was of no use, if so
};

// Throws Status::bad_file for a damaged file, Status::unsupported for a later version of the format, and
// Status::invalid_argument for a file of another model. The conversation then stays as it was.
Restored load_conversation(const std::filesystem::path& path, Conversation& conversation, Engine& engine,
                           const ModelIdentity& model, const std::atomic<bool>* cancel = nullptr);

}  // namespace kerf
