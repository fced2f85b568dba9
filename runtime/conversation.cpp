#include "runtime/conversation.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/utf8.h"
#include "runtime/chat/message_checks.h"
#include "runtime/images/data_url.h"

namespace kerf {
namespace {

Json with_message(Json::Array messages, Json message) {
    messages.push_back(std::move(message));
    return messages;
}

std::span<const Json> calls_of(const Json& message) {
    return message["tool_calls"].is_array() ? message["tool_calls"].array("") : std::span<const Json>();
}

// Gives each call an id that no call of `earlier` has.
Json with_call_ids(Json message, const Json::Array& earlier) {
    if (calls_of(message).empty()) return message;
    std::set<std::string> taken;
    for (const Json& other : earlier)
        for (const Json& call : calls_of(other)) taken.insert(call["id"].is_string() ? call["id"].string("") : "");
    Json::Array calls = message["tool_calls"].array("");
    size_t number = 1;
    for (Json& call : calls) {
        while (!taken.insert(text("call_{}", number)).second) ++number;
        call.set("id", text("call_{}", number));
    }
    message.set("tool_calls", std::move(calls));
    return message;
}

// The id of the first call that the results at the end of `messages` leave open. Null if there is none.
Json open_call_id(const Json::Array& messages) {
    const auto caller =
        std::find_if(messages.rbegin(), messages.rend(), [](const Json& message) { return message["role"] != "tool"; });
    if (caller == messages.rend()) return {};
    const std::span<const Json> results(caller.base(), messages.end());
    const auto answers = [&](const Json& id) {
        return std::ranges::count_if(results, [&](const Json& result) { return result["tool_call_id"] == id; });
    };
    auto unnamed = answers(Json());  // they go with the calls in order
    for (const Json& call : calls_of(*caller))
        if ((call["id"].is_null() || answers(call["id"]) == 0) && unnamed-- == 0) return call["id"];
    return {};
}

}  // namespace

Conversation::Conversation(const Language& language) : language_(&language), template_(language.chat_template()) {}

void Conversation::set_request(ChatRequest request) {
    if (request.messages != Json::Array()) checked_messages(request.messages);
    if (!checked_tools(request.tools).is_null() && !template_.takes_tools())
        throw Error(Status::unsupported,
                    "this model's chat template takes no tools; use a model that was made for them");
    const auto has_calls = [](const Json& message) { return !calls_of(message).empty(); };
    if (!template_.takes_calls() && std::ranges::any_of(request.messages.array("messages"), has_calls))
        throw Error(
            Status::unsupported,
            "this model's chat template would drop the messages' tool_calls; use a model that was made for tools");
    if (!request.variables.is_null()) reading_request([&] { request.variables.object("the template's variables"); });
    request_ = std::move(request);
}

void Conversation::add(Json message) {
    Json longer = with_message(messages(), std::move(message));
    checked_messages(longer);
    request_.messages = std::move(longer);
}

void Conversation::add(const std::string& role, const std::string& content,
                       const std::vector<std::string>& image_urls) {
    if (const size_t at = find_invalid_utf8(content); at != content.npos)
        throw Error(Status::invalid_argument, "the message is not UTF-8, from byte {} on", at);
    Json message = Json::Object{{"role", role}, {"content", content_with_images(image_urls, content)}};
    if (const Json id = role == "tool" ? open_call_id(messages()) : Json(); !id.is_null())
        message.set("tool_call_id", id);
    add(std::move(message));
}

void Conversation::drop_reply() {
    if (!messages().empty() && messages().back()["role"] == "assistant")
        request_.messages = Json::Array(messages().begin(), messages().end() - 1);
}

ReplyOutcome Conversation::reply(Engine& engine, const GenerationOptions& options, const ReplyListener& listener) {
    if (!request_.began) request_.began = std::time(nullptr);  // or a new date would change the prompt's first lines
    Generation generation(engine, 0, *language_, engine.images().place(prompt(), request_), reply_parser(), options);
    ReplyOutcome outcome = generation.run(listener);
    if (!outcome.is_withdrawn()) add(with_call_ids(outcome.reply.message(), messages()));
    return outcome;
}

std::vector<int> Conversation::likely_next_prompt(const ImageReader& images) const {
    if (messages().empty()) return {};
    ChatRequest next = request_;
    if (const Json& last = messages().back(); last["role"] == "assistant" || last["role"] == "system") {
        const char* role = last["tool_calls"].is_null() ? "user" : "tool";
        next.messages = with_message(messages(), Json::Object{{"role", role}, {"content", "?"}});
    }
    try {
        return images.place(template_.encode(next, language_->tokenizer()), next).tokens;
    } catch (const Error&) {
        return {};  // the next reply will say why
    }
}

}  // namespace kerf
