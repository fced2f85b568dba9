#include "runtime/chat/formats/gemma_messages.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "runtime/chat/message_rewrites.h"

namespace kerf {
namespace {

std::string without_thoughts(std::string_view content) {
    constexpr std::string_view kOpen = "<|channel>", kClose = "<channel|>";
    std::string kept;
    while (!content.empty()) {
        const std::string_view part = content.substr(0, content.find(kClose));
        kept += part.substr(0, part.find(kOpen));
        content.remove_prefix(std::min(part.size() + kClose.size(), content.size()));
    }
    return kept;
}

// A result beyond the calls keeps its own name, or takes that of the last call.
Json::Array responses_to(const std::vector<Message::Call>& calls, std::span<const Message> results) {
    constexpr size_t kMaxNameBytes = 1024;  // each result gets a copy
    Json::Array responses;
    for (const Message& result : results) {
        if (result.has_images())
            throw Error(Status::invalid_argument, "this model's chat template takes no images in a tool's result");
        const Json& own_name = result.extra["name"];
        const std::string& name = responses.size() < calls.size() ? calls[responses.size()].name
                                  : own_name.is_string()          ? own_name.string("")
                                                                  : calls.back().name;
        if (name.size() > kMaxNameBytes)
            throw Error(Status::invalid_argument, "a function's name is longer than {} bytes", kMaxNameBytes);
        responses.emplace_back(Json::Object{{"name", name}, {"response", result.text()}});
    }
    return responses;
}

}  // namespace

void cut_thought_channels(Messages& messages) {
    for (Message& message : messages)
        if (message.role == Role::assistant && !message.has_images())
            message.parts = {without_thoughts(message.text())};
}

void move_results_beside_calls(Messages& messages) {
    const auto is_result = [](const Message& message) { return message.role == Role::tool; };
    const auto is_question = [](const Message& message) { return message.role == Role::user; };
    const auto open_turn = std::find_if(messages.rbegin(), messages.rend(), is_question).base();
    Messages moved;
    for (auto next = messages.begin(); next != messages.end();) {
        if (is_result(*next))
            throw Error(Status::invalid_argument,
                        "messages[{}] is a tool's result, but follows no call; put the assistant's call before it",
                        next - messages.begin());
        Message& message = moved.emplace_back(std::move(*next++));
        const auto results_end = std::find_if_not(next, messages.end(), is_result);
        if (message.calls.empty() || next == results_end) continue;
        message.extra.set("tool_responses", responses_to(message.calls, {next, results_end}));
        // The template puts text after the results and ends the turn there, so that the model could not go on.
        if (next > open_turn) move_text_to_reasoning(message);
        next = results_end;
    }
    messages = std::move(moved);
}

}  // namespace kerf
