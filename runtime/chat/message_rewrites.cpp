#include "runtime/chat/message_rewrites.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/jinja/printing.h"

namespace kerf {
namespace {

bool is_system(const Message& message) { return message.role == Role::system; }

Messages::iterator first_from_user(Messages& messages) {
    return std::ranges::find(messages, Role::user, &Message::role);
}

}  // namespace

void drop_billing_header(Messages& messages) {
    if (messages.empty() || !is_system(messages[0]) || messages[0].parts.empty()) return;
    auto& opening = std::get<std::string>(messages[0].parts[0]);
    const std::string_view line = std::string_view(opening).substr(0, opening.find('\n'));
    if (line.starts_with("x-anthropic-billing-header:") && line.ends_with(';')) opening.erase(0, line.size() + 1);
}

void join_system_messages(Messages& messages) {
    if (messages.empty() || std::none_of(messages.begin() + 1, messages.end(), is_system)) return;
    std::vector<std::string> instructions;
    for (const Message& message : messages)
        if (is_system(message)) instructions.push_back(message.text());
    std::erase_if(messages, is_system);
    messages.insert(messages.begin(), {Role::system, {join(instructions, "\n\n")}});
}

void ensure_user_message(Messages& messages) {
    if (first_from_user(messages) == messages.end())
        messages.insert(std::ranges::find_if_not(messages, is_system), {Role::user, {""}});
}

void fold_system_message(Messages& messages) {
    if (messages.empty() || !is_system(messages[0])) return;
    ensure_user_message(messages);
    std::vector<Message::Part>& parts = first_from_user(messages)->parts;
    parts.emplace(parts.begin(), messages[0].text() + "\n\n");
    messages.erase(messages.begin());
}

void move_text_to_reasoning(Message& message) {
    const std::string words = message.text();
    if (words.empty() || message.has_images()) return;
    const std::string before = message.reasoning.value_or("");
    message.reasoning = before.empty() ? words : before + "\n\n" + words;
    message.parts.clear();
}

void split_parallel_calls(Messages& messages) {
    Messages split;
    for (auto next = messages.begin(); next != messages.end();) {
        Message message = std::move(*next++);
        std::vector<Message::Call> calls = std::exchange(message.calls, {});
        if (calls.empty()) {
            split.push_back(std::move(message));
            continue;
        }
        // GPT-OSS's template refuses text beside reasoning here.
        if (!message.reasoning.value_or("").empty()) move_text_to_reasoning(message);
        for (Message::Call& call : calls) {
            message.calls.push_back(std::move(call));
            split.push_back(std::exchange(message, {Role::assistant}));
            if (next != messages.end() && next->role == Role::tool) split.push_back(std::move(*next++));
        }
    }
    messages = std::move(split);
}

void append_calls_to_text(Messages& messages) {
    const jinja::JsonStyle like_python{.item_separator = ", ", .key_separator = ": "};
    for (Message& message : messages) {
        std::string_view separator = message.calls.empty() || message.text().empty() ? "" : "\n";
        for (const Message::Call& call : message.calls) {
            const Json written = Json::Object{{"name", call.name}, {"arguments", call.arguments}};
            message.parts.emplace_back(text("{}<tool_call>\n{}\n</tool_call>", std::exchange(separator, "\n"),
                                            jinja::to_json(jinja::Value::from_json(written), like_python)));
        }
    }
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
