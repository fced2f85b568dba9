// Where to cut a chat that has outgrown its context.
//
// Dropping a turn changes the prompt from its start, so all of it is computed again. The cuts therefore lie half a
// context apart. They are measured from the chat's first message, so new messages do not move them, and a server finds
// the same one in each request without remembering anything.
#pragma once

#include <functional>

#include "runtime/chat/chat_request.h"

namespace kerf {

// The rest of the context is kept for the reply.
int room_for_prompt(int context);

struct TokenCounts {
    std::function<int64_t(const std::string&)> of_text;
    int of_image = 0;
};

// Indices of messages, rising, from 0 to that of the last turn. A turn is a message of the user's and all up to the
// next.
std::vector<size_t> cuts_to_try(const ChatRequest& request, int room, const TokenCounts& counts);

// System messages stay, wherever they stand.
ChatRequest without_turns_before(size_t cut, const ChatRequest& request);

}  // namespace kerf
