#include "runtime/chat/formats/gemma_messages.h"

#include <algorithm>
#include <map>
#include <span>

#include "base/error.h"
#include "runtime/chat/message_checks.h"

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

Json::Array wrapped(const Json::Array& calls) {
    Json::Array result;
    for (const Json& call : calls) result.emplace_back(Json::Object{{"function", function_of(call)}});
    return result;
}

// A result takes its name from the call with its id, else from itself, else from the call in its place.
Json::Array responses_to(const Json::Array& calls, std::span<const Json> results) {
    constexpr size_t kMaxNameBytes = 1024;  // each result gets a copy
    std::vector<const Json*> by_place;
    std::map<std::string, const Json*> names;
    for (const Json& call : calls) {
        by_place.push_back(&function_of(call)["name"]);
        if (!call["id"].is_null()) names[call["id"].dump()] = by_place.back();
    }
    Json::Array responses;
    for (const Json& result : results) {
        if (!result["content"].is_string())
            throw Error(Status::invalid_argument, "this model's chat template takes no images in a tool's result");
        const Json* name = by_place[std::min(responses.size(), calls.size() - 1)];
        if (result["name"].is_string()) name = &result["name"];
        if (const auto found = names.find(result["tool_call_id"].dump()); found != names.end()) name = found->second;
        if (name->string("").size() > kMaxNameBytes)
            throw Error(Status::invalid_argument, "a function's name is longer than {} bytes", kMaxNameBytes);
        responses.emplace_back(Json::Object{{"name", *name}, {"response", result["content"]}});
    }
    return responses;
}

void move_text_to_reasoning(Json& message) {
    const Json &content = message["content"], &reasoning = message["reasoning_content"];
    if (!content.is_string() || content == "") return;
    const std::string before = reasoning.is_string() && reasoning != "" ? reasoning.string("") + "\n\n" : "";
    const std::string joined = before + content.string("");
    for (const char* name : {"reasoning", "reasoning_content"}) message.set(name, joined);
    message.set("content", "");
}

}  // namespace

Json without_thought_channels(const Json& messages) {
    Json::Array result = messages.array("");
    for (Json& message : result)
        if (message["role"] == "assistant" && message["content"].is_string())
            message.set("content", without_thoughts(message["content"].string("")));
    return result;
}

Json with_results_beside_calls(const Json& messages) {
    const Json::Array& given = messages.array("");
    const auto is_result = [](const Json& message) { return message["role"] == "tool"; };
    const auto is_question = [](const Json& message) { return message["role"] == "user"; };
    const auto open_turn = std::find_if(given.rbegin(), given.rend(), is_question).base();
    Json::Array result;
    for (auto next = given.begin(); next != given.end();) {
        if (is_result(*next))
            throw Error(Status::invalid_argument,
                        "messages[{}] is a tool's result, but follows no call; put the assistant's call before it",
                        next - given.begin());
        const Json& calls = (*next)["tool_calls"];
        Json& message = result.emplace_back(*next++);
        if (calls.is_null()) continue;
        message.set("tool_calls", wrapped(calls.array("")));
        const auto results_end = std::find_if_not(next, given.end(), is_result);
        if (next == results_end) continue;
        message.set("tool_responses", responses_to(calls.array(""), {next, results_end}));
        // The template puts text after the results and ends the turn there, so that the model could not go on.
        if (next > open_turn) move_text_to_reasoning(message);
        next = results_end;
    }
    return result;
}

}  // namespace kerf
