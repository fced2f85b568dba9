#include "runtime/chat/chat_request.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

constexpr std::string_view kThinkingWords[] = {"off", "on", "low", "medium", "high"};  // in the enum's order

PromptEnd read_prompt_end(const Json& body) {
    const auto flag = [&](const char* name, bool otherwise) {
        return body[name].is_null() ? otherwise : body[name].boolean(name);
    };
    const bool continues = flag("continue_final_message", false), opens = flag("add_generation_prompt", !continues);
    if (continues && opens)
        throw Error(Status::invalid_argument, "continue_final_message and add_generation_prompt cannot both be true");
    return continues ? PromptEnd::inside_last_message : opens ? PromptEnd::new_reply : PromptEnd::after_last_message;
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
        request.messages = read_messages(body["messages"]);
        if (request.messages.empty()) throw Error(Status::invalid_argument, "messages is empty");
        request.tools = read_tools(body["tools"]);
        if (const Json& choice = body["tool_choice"]; choice == "none") {
            request.tools = nullptr;
        } else if (!choice.is_null() && choice != "auto") {
            throw Error(Status::invalid_argument, "tool_choice must be \"auto\" or \"none\" here");
        }
        if (const Json& effort = body["reasoning_effort"]; !effort.is_null())
            request.set_effort(effort, "reasoning_effort");
        // They come last, and so win over the effort.
        if (const Json& given = body["chat_template_kwargs"]; !given.is_null()) {
            Json::Object members = request.variables.is_null() ? Json::Object() : request.variables.object("");
            for (const auto& member : given.object("chat_template_kwargs")) members.push_back(member);
            request.variables = std::move(members);
        }
        request.end = read_prompt_end(body);
    });
    return request;
}

void ChatRequest::set_thinking(std::optional<Thinking> thinking) {
    Json::Object members;
    if (!variables.is_null()) reading_request([&] { members = variables.object("the template's variables"); });
    std::erase_if(members, [](const auto& m) { return m.first == "enable_thinking" || m.first == "reasoning_effort"; });
    if (thinking) members.emplace_back("enable_thinking", thinking != Thinking::off);
    if (thinking && thinking != Thinking::on)
        members.emplace_back("reasoning_effort",
                             std::string(kThinkingWords[static_cast<size_t>(std::max(*thinking, Thinking::low))]));
    variables = std::move(members);
}

void ChatRequest::set_effort(const Json& effort, std::string_view field) {
    std::string word;
    reading_request([&] { word = effort.string(field); });
    if (word == "none") return set_thinking(Thinking::off);
    if (word == "minimal") return set_thinking(Thinking::low);
    if (word == "low" || word == "medium" || word == "high") return set_thinking(parse_thinking(word));
    if (word != "xhigh" && word != "max")
        throw Error(Status::invalid_argument, "{} must be none, minimal, low, medium, high, xhigh or max, but is {}",
                    field, excerpt(word));
    set_thinking(Thinking::high);
    variables.set("reasoning_effort", "xhigh");
}

}  // namespace kerf
