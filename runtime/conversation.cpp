#include "runtime/conversation.h"

#include "ggml/base/error.h"
#include "runtime/chat/conversation.h"
#include "runtime/images/data_url.h"
#include "runtime/text/utf8.h"

namespace kerf {
namespace {

Json with_message(Json::Array messages, Json message) {
    messages.push_back(std::move(message));
    return messages;
}

}  // namespace

Conversation::Conversation(const Language& language) : language_(&language), template_(language.chat_template()) {}

void Conversation::set_request(ChatRequest request) {
    if (request.messages != Json::Array()) checked_messages(request.messages);
    if (!checked_tools(request.tools).is_null() && !template_.takes_tools())
        throw Error(Status::unsupported,
                    "this model's chat template takes no tools; use a model that was made for them");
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
    add(Json::Object{{"role", role}, {"content", content_with_images(image_urls, content)}});
}

void Conversation::drop_reply() {
    if (!messages().empty() && messages().back()["role"] == "assistant")
        request_.messages = Json::Array(messages().begin(), messages().end() - 1);
}

ReplyOutcome Conversation::reply(Engine& engine, const GenerationOptions& options, const ReplyListener& listener) {
    if (!request_.began) request_.began = std::time(nullptr);  // or a new date would change the prompt's first lines
    Generation generation(engine, 0, *language_, engine.images().place(prompt(), request_), reply_parser(), options);
    ReplyOutcome outcome = generation.run(listener);
    if (!outcome.is_withdrawn()) add(outcome.reply.message());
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
