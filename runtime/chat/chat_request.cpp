#include "runtime/chat/chat_request.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/chat/message_checks.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

constexpr std::string_view kThinkingWords[] = {"off", "on", "low", "medium", "high"};  // in the enum's order

Thinking parse_effort(const std::string& effort) {
    if (effort == "none") return Thinking::off;
    if (effort == "minimal") return Thinking::low;
    if (effort == "low" || effort == "medium" || effort == "high") return parse_thinking(effort);
    throw Error(Status::invalid_argument, "reasoning_effort must be none, minimal, low, medium or high, but is {}",
                excerpt(effort));
}

}  // namespace

Thinking parse_thinking(std::string_view word) {
    const auto* found = std::ranges::find(kThinkingWords, word);
    if (found == std::end(kThinkingWords))
        throw Error(Status::invalid_argument, "thinking must be on, off, low, medium or high, not {}", excerpt(word));
    return static_cast<Thinking>(found - kThinkingWords);
}

ChatRequest ChatRequest::from_openai(const Json& body) {
    ChatRequest request;
    reading_request([&] {
        body.object("the request");
        request.messages = checked_messages(body["messages"]);
        request.tools = checked_tools(body["tools"]);
        if (const Json& choice = body["tool_choice"]; choice == "none") {
            request.tools = nullptr;
        } else if (!choice.is_null() && choice != "auto") {
            throw Error(Status::invalid_argument, "tool_choice must be \"auto\" or \"none\": a call cannot be forced");
        }
        if (const Json& effort = body["reasoning_effort"]; !effort.is_null())
            request.set_thinking(parse_effort(effort.string("reasoning_effort")));
        // They come last, and so win over the effort.
        if (const Json& given = body["chat_template_kwargs"]; !given.is_null()) {
            Json::Object members = request.variables.is_null() ? Json::Object() : request.variables.object("");
            for (const auto& member : given.object("chat_template_kwargs")) members.push_back(member);
            request.variables = std::move(members);
        }
        if (const Json& add = body["add_generation_prompt"]; !add.is_null())
            request.add_generation_prompt = add.boolean("add_generation_prompt");
    });
    return request;
}

void ChatRequest::set_thinking(Thinking thinking) {
    Json::Object members;
    if (!variables.is_null()) reading_request([&] { members = variables.object("the template's variables"); });
    std::erase_if(members, [](const auto& m) { return m.first == "enable_thinking" || m.first == "reasoning_effort"; });
    members.emplace_back("enable_thinking", thinking != Thinking::off);
    if (thinking != Thinking::on)
        members.emplace_back("reasoning_effort",
                             std::string(kThinkingWords[static_cast<size_t>(std::max(thinking, Thinking::low))]));
    variables = std::move(members);
}

}  // namespace kerf
