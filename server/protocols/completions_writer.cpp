#include "server/protocols/response.h"

#include <algorithm>
#include <ctime>
#include <random>

#include "base/text.h"

namespace kerf::server {
namespace {

std::string random_id() {
    std::random_device random;
    return text("{:08x}{:08x}{:08x}", random(), random(), random());
}

std::string data(const Json& chunk) { return "data: " + chunk.dump() + "\n\n"; }

Json chat_entry(const TokenLogprobs::Entry& entry, const Tokenizer& tokenizer) {
    Json::Array bytes;
    for (const char byte : tokenizer.bytes(entry.token)) bytes.emplace_back(static_cast<uint8_t>(byte));
    return Json::Object{
        {"token", valid_utf8(tokenizer.bytes(entry.token))}, {"logprob", entry.logprob}, {"bytes", std::move(bytes)}};
}

Json chat_logprobs(std::span<const TokenLogprobs> tokens, const Tokenizer& tokenizer) {
    Json::Array content;
    for (const TokenLogprobs& token : tokens) {
        Json::Array top;
        for (const TokenLogprobs::Entry& entry : token.top) top.push_back(chat_entry(entry, tokenizer));
        content.emplace_back(chat_entry(token.drawn, tokenizer)).set("top_logprobs", std::move(top));
    }
    return Json::Object{{"content", std::move(content)}, {"refusal", nullptr}};
}

// Spellings are keys here, so parts of characters must not all become U+FFFD. This is how OpenAI writes them.
std::string text_spelling(std::string_view bytes) {
    if (valid_utf8(bytes) == bytes) return std::string(bytes);
    std::string spelling = "bytes:";
    for (const char byte : bytes) spelling += text("\\x{:02x}", static_cast<uint8_t>(byte));
    return spelling;
}

Json text_logprobs(std::span<const TokenLogprobs> tokens, const Tokenizer& tokenizer, size_t& offset) {
    Json::Array spellings, values, tops, offsets;
    for (const TokenLogprobs& token : tokens) {
        const std::string_view bytes = tokenizer.bytes(token.drawn.token);
        spellings.emplace_back(text_spelling(bytes));
        values.emplace_back(token.drawn.logprob);
        Json& top = tops.emplace_back();
        for (const TokenLogprobs::Entry& entry : token.top)
            top.set(text_spelling(tokenizer.bytes(entry.token)), entry.logprob);
        top.set(text_spelling(bytes), token.drawn.logprob);
        offsets.emplace_back(offset);
        offset += std::ranges::count_if(bytes, [](char byte) { return (byte & 0xc0) != 0x80; });
    }
    return Json::Object{{"tokens", std::move(spellings)},
                        {"token_logprobs", std::move(values)},
                        {"top_logprobs", std::move(tops)},
                        {"text_offset", std::move(offsets)}};
}

}  // namespace

Response::Response(Endpoint endpoint, const CompletionRequest& request, std::string model, const Tokenizer& tokenizer)
    : chat_(endpoint == Endpoint::chat),
      streamed_(request.stream),
      stream_usage_(request.stream_usage),
      wants_logprobs_(request.task.options.top_logprobs),
      id_(random_id()),
      model_(std::move(model)),
      created_(std::time(nullptr)),
      tokenizer_(tokenizer) {}

std::string Response::opening() const {
    return chat_ ? data(with_choice(Json::Object{{"role", "assistant"}, {"content", ""}}, {}, {})) : "";
}

// A token whose text is held back has its log-probabilities sent with the next chunk.
std::string Response::events(const Progress& progress) {
    gather({.logprobs = progress.logprobs, .finish = progress.finish, .stats = progress.stats});
    const auto unsent = [this] {
        return logprobs_.empty() ? Json() : logprobs(std::exchange(logprobs_, {}), text_offset_);
    };
    std::string out;
    for (const ReplyEvent& event : progress.events) {
        reply_.add(event);
        out += data(with_choice(delta(event), unsent(), {}));
    }
    if (finish_ == Finish::not_yet) return out;
    out += data(with_choice(no_content(), unsent(), finish_reason()));
    if (stream_usage_) {
        Json last = envelope({});
        last.set("usage", usage());
        out += data(last);
    }
    return out + "data: [DONE]\n\n";
}

void Response::gather(const Progress& progress) {
    for (const ReplyEvent& event : progress.events) reply_.add(event);
    logprobs_.insert(logprobs_.end(), progress.logprobs.begin(), progress.logprobs.end());
    finish_ = progress.finish;
    stats_ = progress.stats;
}

Json Response::whole() const {
    size_t offset = 0;
    Json body = with_choice(chat_ ? message() : reply_.answer, wants_logprobs_ ? logprobs(logprobs_, offset) : Json(),
                            finish_reason());
    body.set("usage", usage());
    return body;
}

const char* Response::finish_reason() const {
    return finish_ == Finish::stop ? "stop" : finish_ == Finish::tool_calls ? "tool_calls" : "length";
}

// The event is the latest of the reply.
Json Response::delta(const ReplyEvent& event) const {
    if (!chat_) return event.text;
    if (event.kind == ReplyEvent::Kind::answer) return Json::Object{{"content", event.text}};
    if (event.kind == ReplyEvent::Kind::reasoning) return Json::Object{{"reasoning_content", event.text}};
    const size_t index = reply_.tool_calls.size() - 1;
    Json call = event.kind == ReplyEvent::Kind::tool_call
                    ? tool_call(index, "")
                    : Json::Object{{"function", Json::Object{{"arguments", event.text}}}};
    call.set("index", index);
    return Json::Object{{"tool_calls", Json::Array{call}}};
}

Json Response::message() const {
    const bool only_calls = reply_.answer.empty() && !reply_.tool_calls.empty();
    Json result = Json::Object{{"role", "assistant"}, {"content", only_calls ? Json() : reply_.answer}};
    if (!reply_.reasoning.empty()) result.set("reasoning_content", reply_.reasoning);
    Json::Array calls;
    for (const Reply::ToolCall& call : reply_.tool_calls) calls.push_back(tool_call(calls.size(), call.arguments));
    if (!calls.empty()) result.set("tool_calls", std::move(calls));
    return result;
}

Json Response::tool_call(size_t index, const std::string& arguments) const {
    return Json::Object{{"id", text("call_{}_{}", id_, index)},
                        {"type", "function"},
                        {"function", Json::Object{{"name", reply_.tool_calls[index].name}, {"arguments", arguments}}}};
}

Json Response::logprobs(std::span<const TokenLogprobs> tokens, size_t& offset) const {
    return chat_ ? chat_logprobs(tokens, tokenizer_) : text_logprobs(tokens, tokenizer_, offset);
}

Json Response::usage() const {
    return Json::Object{{"prompt_tokens", stats_.prompt},
                        {"completion_tokens", stats_.generated},
                        {"total_tokens", stats_.prompt + stats_.generated},
                        {"prompt_tokens_details", Json::Object{{"cached_tokens", stats_.reused}}}};
}

Json Response::envelope(Json::Array choices) const {
    const char* object = !chat_ ? "text_completion" : streamed_ ? "chat.completion.chunk" : "chat.completion";
    return Json::Object{{"id", (chat_ ? "chatcmpl-" : "cmpl-") + id_},
                        {"object", object},
                        {"created", created_},
                        {"model", model_},
                        {"choices", std::move(choices)}};
}

Json Response::with_choice(Json content, Json token_logprobs, Json reason) const {
    const char* key = !chat_ ? "text" : streamed_ ? "delta" : "message";
    return envelope({Json::Object{{"index", 0},
                                  {key, std::move(content)},
                                  {"logprobs", std::move(token_logprobs)},
                                  {"finish_reason", std::move(reason)}}});
}

Json Response::no_content() const { return chat_ ? Json(Json::Object()) : Json(""); }

}  // namespace kerf::server
