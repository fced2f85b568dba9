// Saving a conversation with what the model has computed for it. docs/conversations.md defines the format.
#pragma once

#include "runtime/conversation.h"
#include "runtime/model_identity.h"

namespace kerf {

// Replaces an earlier conversation at `path` in a single step, and refuses to replace any other file. Returns the
// number of tokens whose state it saved: those that the engine has at hand and that the next prompt will begin with.
int save_conversation(const std::filesystem::path& path, const Conversation& conversation, Engine& engine,
                      const ModelIdentity& model, const std::atomic<bool>* cancel = nullptr);

struct Restored {
    int tokens = 0;    // that need not be computed again
    std::string note;  // why the saved state was of no use, if so
};

// Throws Status::bad_file for a damaged file, Status::unsupported for a later version of the format, and
// Status::invalid_argument for a file of another model. The conversation then stays as it was.
Restored load_conversation(const std::filesystem::path& path, Conversation& conversation, Engine& engine,
                           const ModelIdentity& model, const std::atomic<bool>* cancel = nullptr);

}  // namespace kerf
