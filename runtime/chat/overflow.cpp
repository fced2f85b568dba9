#include "runtime/chat/overflow.h"

#include <algorithm>

namespace kerf {
namespace {

// Without its reasoning, which templates leave out of old turns.
int64_t estimated_tokens(const Message& message, const TokenCounts& counts) {
    constexpr int64_t kFrame = 5;
    int64_t tokens = kFrame;
    for (const Message::Part& part : message.parts) {
        const auto* words = std::get_if<std::string>(&part);
        tokens += words ? counts.of_text(*words) : counts.of_image;
    }
    for (const Message::Call& call : message.calls)
        tokens += kFrame + counts.of_text(call.name + call.arguments.dump());
    return tokens;
}

// A user may interrupt a tool loop, and the results that follow belong to the calls before.
std::vector<bool> turn_starts(const Messages& messages) {
    std::vector<bool> starts(messages.size());
    bool result_follows = false;
    for (size_t i = messages.size(); i-- > 0;) {
        const Role role = messages[i].role;
        if (role == Role::tool || role == Role::assistant) result_follows = role == Role::tool;
        starts[i] = role == Role::user && !result_follows;
    }
    return starts;
}

}  // namespace

int room_for_prompt(int context) {
    constexpr int kLongReply = 8192;
    return context - std::clamp(context / 4, 1, kLongReply);
}

std::vector<size_t> cuts_to_try(const ChatRequest& request, int room, const TokenCounts& counts) {
    const Messages& messages = request.messages;
    int64_t opening = request.tools.is_null() ? 0 : counts.of_text(request.tools.dump());
    if (!messages.empty() && messages[0].role == Role::system) opening += estimated_tokens(messages[0], counts);
    const int64_t stride = (room - opening) / 2;

    const std::vector<bool> starts = turn_starts(messages);
    std::vector<size_t> cuts{0}, since_last;
    int64_t tokens = 0;
    for (size_t i = 0; i < messages.size(); ++i) {
        if (starts[i] && tokens >= stride) {
            cuts.push_back(i);
            since_last.clear();
            tokens = 0;
        } else if (starts[i]) {
            since_last.push_back(i);
        }
        if (messages[i].role != Role::system) tokens += estimated_tokens(messages[i], counts);
    }
    // If even the last cut leaves too much, as before a long message, single turns go.
    cuts.insert(cuts.end(), since_last.begin(), since_last.end());
    return cuts;
}

ChatRequest without_turns_before(size_t cut, const ChatRequest& request) {
    ChatRequest kept = request;
    const auto end = kept.messages.begin() + static_cast<ptrdiff_t>(cut);
    const auto is_dropped = [](const Message& message) { return message.role != Role::system; };
    kept.messages.erase(std::remove_if(kept.messages.begin(), end, is_dropped), end);
    return kept;
}

}  // namespace kerf
