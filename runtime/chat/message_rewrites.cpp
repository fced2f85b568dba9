#include "runtime/chat/message_rewrites.h"

#include <algorithm>
#include <map>
#include <span>

#include "base/text.h"
#include "runtime/chat/message_checks.h"

namespace kerf {
namespace {

// Puts the results that follow a message into the order of its calls, where ids tell it.
void sort_results(const Json::Array& calls, Json::Array::iterator begin, Json::Array::iterator end) {
    std::map<std::string, size_t> places;
    for (const Json& call : calls) places.emplace(call["id"].dump(), &call - calls.data());
    std::multimap<size_t, Json> sorted;
    for (Json& result : std::span(begin, end)) {
        const auto found = places.find(result["tool_call_id"].dump());
        sorted.emplace(found == places.end() ? calls.size() : found->second, std::move(result));
    }
    for (auto& entry : sorted) *begin++ = std::move(entry.second);
}

}  // namespace

std::vector<std::string> image_urls(const Json& messages) {
    std::vector<std::string> urls;
    for (const Json& message : messages.array("")) {
        if (!message["content"].is_array()) continue;
        for (const Json& part : message["content"].array(""))
            if (part["type"] == "image") urls.push_back(part["url"].is_null() ? "" : part["url"].string(""));
    }
    return urls;
}

Json without_image_urls(const Json& messages) {
    Json::Array result = messages.array("");
    for (Json& message : result) {
        if (!message["content"].is_array()) continue;
        Json::Array parts;
        for (const Json& part : message["content"].array(""))
            parts.push_back(part["type"] == "image" ? Json::Object{{"type", "image"}} : part);
        message.set("content", std::move(parts));
    }
    return result;
}

Json with_one_system_message(const Json& messages) {
    Json::Array result;
    std::vector<std::string> instructions;
    for (const Json& message : messages.array("")) {
        if (message["role"] == "system") {
            instructions.push_back(message["content"].string(""));
        } else {
            result.push_back(message);
        }
    }
    if (instructions.size() == 1 && messages.array("")[0]["role"] == "system") return messages;
    if (!instructions.empty())
        result.insert(result.begin(), Json::Object{{"role", "system"}, {"content", join(instructions, "\n\n")}});
    return result;
}

Json with_one_call_per_message(const Json& messages) {
    Json::Array given = messages.array(""), result;
    for (auto next = given.begin(); next != given.end();) {
        Json message = std::move(*next++);
        if (message["tool_calls"].is_null()) {
            result.push_back(std::move(message));
            continue;
        }
        const Json reasoning = message["thinking"], content = message["content"];
        if (reasoning.is_string() && reasoning != "" && content.is_string() && content != "") {
            set_reasoning(message, reasoning.string("") + "\n\n" + content.string(""));
            message.set("content", "");
        }
        const Json::Array calls = message["tool_calls"].array("");
        const auto results_end = std::find_if(next, given.end(), [](const Json& m) { return m["role"] != "tool"; });
        sort_results(calls, next, results_end);
        const Json* answered = nullptr;  // the id in the next result, which is looked up once
        for (const Json& call : calls) {
            message.set("tool_calls", Json::Array{call});
            result.push_back(std::exchange(message, Json::Object{{"role", "assistant"}}));
            if (next == results_end) continue;
            if (!answered) answered = &(*next)["tool_call_id"];
            if (!call["id"].is_null() && !answered->is_null() && *answered != call["id"]) continue;
            result.push_back(std::move(*next++));
            answered = nullptr;
        }
    }
    return result;
}

Json with_descriptions(const Json& tools) {
    if (tools.is_null()) return tools;
    Json::Array result;
    for (const Json& tool : tools.array("")) {
        Json function = function_of(tool);
        if (function["description"].is_null()) function.set("description", "");
        result.emplace_back(Json::Object{{"type", "function"}, {"function", std::move(function)}});
    }
    return result;
}

}  // namespace kerf
