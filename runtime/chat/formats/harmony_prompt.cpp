#include "runtime/chat/formats/harmony_prompt.h"

#include <algorithm>

#include "base/error.h"

namespace kerf {
namespace {

void add_turn(std::string& prompt, std::string_view header, std::string_view body, std::string_view end = "<|end|>") {
    prompt.append("<|start|>").append(header).append("<|message|>").append(body).append(end);
}

void add_unless_empty(std::string& prompt, std::string_view header, const Json& body) {
    if (body.is_string() && body != "") add_turn(prompt, header, body.string(""));
}

void add_developer_turn(std::string& prompt, const Json& first_message, const Json& tools) {
    std::vector<std::string> sections;
    if (first_message["role"] == "system" && first_message["content"] != "")
        sections = {"# Instructions", first_message["content"].string("")};
    if (!tools.is_null()) sections.push_back(harmony_tools(tools.array("")));
    if (!sections.empty()) add_turn(prompt, "developer", join(sections, "\n\n"));
}

using Next = Json::Array::const_iterator;

// Each call is followed by its result, which `next` passes over. Results beyond the calls go with the last.
void add_calls(std::string& prompt, const Json::Array& calls, Next& next, Next end) {
    for (const Json& call : calls) {
        const std::string recipient = "functions." + call["function"]["name"].string("");
        add_turn(prompt, text("assistant to={}<|channel|>commentary <|constrain|>json", recipient),
                 call["function"]["arguments"].dump(), "<|call|>");
        for (bool takes_more = true; takes_more && next != end && (*next)["role"] == "tool"; ++next) {
            add_turn(prompt, recipient + " to=assistant<|channel|>commentary", (*next)["content"].string(""));
            takes_more = &call == &calls.back();
        }
    }
}

}  // namespace

std::string harmony_turns(const Json::Array& messages, const Json& tools, bool add_generation_prompt) {
    constexpr std::string_view kAnalysis = "assistant<|channel|>analysis", kFinal = "assistant<|channel|>final";
    const auto is_answer = [](const Json& m) { return m["role"] == "assistant" && m["tool_calls"].is_null(); };
    const auto open_turn = std::find_if(messages.rbegin(), messages.rend(), is_answer).base();
    std::string prompt;
    add_developer_turn(prompt, messages.front(), tools);
    for (auto next = messages.begin(); next != messages.end();) {
        const Json& message = *next++;
        const std::string& content = message["content"].string("");
        if (message["role"] == "tool")
            throw Error(Status::invalid_argument,
                        "a tool's result follows no call; put the assistant's call before it");
        if (message["role"] == "user") {
            add_turn(prompt, "user", content);
        } else if (is_answer(message)) {
            const bool ends_prompt = next == messages.end() && !add_generation_prompt;
            if (ends_prompt) add_unless_empty(prompt, kAnalysis, message["thinking"]);
            add_turn(prompt, kFinal, content, ends_prompt ? "<|return|>" : "<|end|>");
        } else if (message["role"] == "assistant") {
            if (next > open_turn) add_unless_empty(prompt, kAnalysis, message["thinking"]);  // until it has answered
            add_unless_empty(prompt, "assistant<|channel|>commentary", message["content"]);
            add_calls(prompt, message["tool_calls"].array(""), next, messages.end());
        }
    }
    if (add_generation_prompt) prompt += "<|start|>assistant";
    return prompt;
}

}  // namespace kerf
