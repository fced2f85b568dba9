// The file of a saved conversation. docs/conversations.md defines the format.
#pragma once

#include <atomic>
#include <functional>

#include "base/os/files.h"
#include "runtime/chat/chat_request.h"

namespace kerf {

struct ConversationHeader {
    std::string model_name, model_fingerprint;
    ChatRequest request;
    std::vector<int> tokens;                  // that the state stands for
    std::optional<std::string> state_layout;  // nothing if the file has no state
};

// Whether `path` is a regular file that begins as a saved conversation does.
bool holds_conversation(const std::filesystem::path& path);

using StateSink = std::function<void(std::span<const uint8_t>)>;

// Replaces an earlier conversation at `path` in a single step, and refuses to replace any other file. `write_state` is
// called if the header has a layout.
void write_conversation_file(const std::filesystem::path& path, const ConversationHeader& header,
                             const std::function<void(const StateSink&)>& write_state, const std::atomic<bool>* cancel);

class SavedConversation {
public:
    // Throws Status::bad_file for a damaged file, and Status::unsupported for a later version of the format.
    SavedConversation(const std::filesystem::path& path, const std::atomic<bool>* cancel);

    const ConversationHeader& header() const { return header_; }
    const MappedFile& file() const { return file_; }
    std::span<const uint8_t> state() const { return state_; }  // within the file

private:
    MappedFile file_;
    ConversationHeader header_;
    std::span<const uint8_t> state_;
};

}  // namespace kerf
