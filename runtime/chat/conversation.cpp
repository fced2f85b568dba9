#include "runtime/chat/conversation.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "runtime/chat/openai_messages.h"

namespace kerf {
namespace {

using CallIds = std::list<std::string>;

CallIds ids_of_calls(const Message& message) {
    CallIds ids;
    for (const Message::Call& call : message.calls) ids.push_back(call.id);
    return ids;
}

// A result that names none of the open calls answers the first.
void close_call(CallIds& open, const std::string& id) {
    const auto named = std::ranges::find(open, id);
    if (!open.empty()) open.erase(named == open.end() ? open.begin() : named);
}

CallIds open_calls_after(std::span<const Message> messages) {
    const auto is_no_result = [](const Message& message) { return message.role != Role::tool; };
    const auto caller = std::find_if(messages.rbegin(), messages.rend(), is_no_result);
    if (caller == messages.rend()) return {};
    CallIds open = ids_of_calls(*caller);
    for (const Message& result : std::span(caller.base(), messages.end())) close_call(open, result.call_id);
    return open;
}

}  // namespace

void Conversation::set_request(ChatRequest request) {
    if (!request.tools.is_null() && !template_.takes_tools())
        throw Error(Status::unsupported,
                    "this model's chat template takes no tools; use a model that was made for them");
    const auto has_calls = [](const Message& message) { return !message.calls.empty(); };
    if (!template_.takes_calls() && std::ranges::any_of(request.messages, has_calls))
        throw Error(
            Status::unsupported,
            "this model's chat template would drop the messages' tool_calls; use a model that was made for tools");
    if (!request.variables.is_null()) reading_request([&] { request.variables.object("the template's variables"); });
    open_calls_ = open_calls_after(request.messages);
    request_ = std::move(request);
}

void Conversation::add(Message message) {
    const bool is_result = message.role == Role::tool;
    if (is_result && message.call_id.empty() && !open_calls_.empty()) message.call_id = open_calls_.front();
    CallIds made = ids_of_calls(message);
    request_.messages.push_back(std::move(message));
    if (is_result)
        close_call(open_calls_, messages().back().call_id);
    else
        open_calls_ = std::move(made);
}

void Conversation::add_reply(const Reply& reply) {
    Message message = reply.message();
    std::set<std::string> taken;
    if (!message.calls.empty())
        for (const Message& earlier : messages())
            for (const Message::Call& call : earlier.calls) taken.insert(call.id);
    size_t number = 0;
    for (Message::Call& call : message.calls) {
        do {
            call.id = text("call_{}", ++number);
        } while (taken.contains(call.id));
    }
    add(std::move(message));
}

void Conversation::drop_reply() {
    if (messages().empty() || messages().back().role != Role::assistant) return;
    open_calls_ = open_calls_after(std::span(messages()).first(messages().size() - 1));
    request_.messages.pop_back();
}

Conversation Conversation::continued() const {
    if (messages().empty() || messages().back().role != Role::assistant)
        throw Error(Status::invalid_argument, "there is nothing to continue: the last message is not the assistant's");
    const Message& last = messages().back();
    const bool is_reasoning = last.text().empty() && last.calls.empty() && !last.reasoning.value_or("").empty();
    Conversation next = *this;
    if (last.text().empty() && last.calls.empty() && !is_reasoning)
        next.drop_reply();
    else
        next.request_.end = is_reasoning ? PromptEnd::inside_reasoning : PromptEnd::inside_last_message;
    return next;
}

void Conversation::extend_reply(const Reply& more) {
    const Message& last = messages().back();
    const Json extra = last.extra;
    const Reply whole{.reasoning = last.reasoning.value_or("") + more.reasoning,
                      .answer = last.text() + more.answer,
                      .tool_calls = more.tool_calls};
    drop_reply();
    add_reply(whole);
    request_.messages.back().extra = extra;
}

bool Conversation::drop_turn() {
    Messages& all = request_.messages;
    const auto asked = std::find_if(all.rbegin(), all.rend(), [](const Message& m) { return m.role == Role::user; });
    if (asked == all.rend()) return false;
    all.erase(asked.base() - 1, all.end());
    open_calls_ = open_calls_after(all);
    return true;
}

void Conversation::set_system(const std::optional<std::string>& instructions) {
    Messages& all = request_.messages;
    const bool had_one = !all.empty() && all.front().role == Role::system;
    if (instructions) all.insert(all.begin(), Message::checked(Role::system, *instructions));
    if (had_one) all.erase(all.begin() + instructions.has_value());
}

void Conversation::pin_date() {
    if (!request_.began) request_.began = std::time(nullptr);
}

Conversation Conversation::with_likely_next() const {
    Conversation next = *this;
    if (messages().empty()) return next;
    if (const Message& last = messages().back(); last.role == Role::assistant || last.role == Role::system)
        next.add({last.calls.empty() ? Role::user : Role::tool, {"?"}});
    return next;
}

}  // namespace kerf
