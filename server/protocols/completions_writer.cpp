#include "server/protocols/completions_writer.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <utility>

#include "base/text.h"

namespace kerf::server {
namespace {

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

int64_t characters_in(std::string_view bytes) {
    return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xc0) != 0x80; });
}

Json text_logprobs(std::span<const TokenLogprobs> tokens, const Tokenizer& tokenizer, int64_t& offset) {
    Json::Array spellings, values, tops, offsets;
    for (const TokenLogprobs& token : tokens) {
        const std::string_view bytes = tokenizer.bytes(token.drawn.token);
        spellings.emplace_back(text_spelling(bytes));
        offsets.emplace_back(std::max<int64_t>(offset, 0));
        offset += characters_in(bytes);
        Json &value = values.emplace_back(), &top = tops.emplace_back();
        if (std::isnan(token.drawn.logprob)) continue;
        value = token.drawn.logprob;
        for (const TokenLogprobs::Entry& entry : token.top)
            top.set(text_spelling(tokenizer.bytes(entry.token)), entry.logprob);
        top.set(text_spelling(bytes), token.drawn.logprob);
    }
    return Json::Object{{"tokens", std::move(spellings)},
                        {"token_logprobs", std::move(values)},
                        {"top_logprobs", std::move(tops)},
                        {"text_offset", std::move(offsets)}};
}

}  // namespace

CompletionsWriter::CompletionsWriter(Form form, const Tokenizer& tokenizer)
    : form_(std::move(form)),
      created_(std::time(nullptr)),
      tokenizer_(tokenizer),
      choices_(form_.prompts * form_.choices_per_prompt) {}

std::string CompletionsWriter::opening() {
    std::string out;
    for (size_t index = 0; form_.chat && index < choices_.size(); ++index)
        out += chunk(index, Json::Object{{"role", "assistant"}, {"content", ""}});
    return out;
}

std::string CompletionsWriter::add(size_t index, const Progress& progress) {
    Choice& choice = choices_[index];
    const bool has_read_prompt = progress.stats.generated > 0 || progress.finish != Finish::not_yet;
    std::string out = has_read_prompt ? echo(index) : "";
    for (const TokenLogprobs& token : progress.logprobs) {
        if (form_.chat) {
            choice.answer_tokens.add(token, tokenizer_.bytes(token.drawn.token));
        } else {
            choice.logprobs.push_back(token);
        }
    }
    for (const ReplyEvent& event : progress.events) {
        choice.reply.add(event);
        if (form_.chat && form_.logprobs) choice.answer_tokens.take(event, choice.logprobs);
        if (form_.stream) out += chunk(index, delta(index, event));
    }
    choice.finish = progress.finish;
    choice.stats = progress.stats;
    if (!form_.stream || choice.finish == Finish::not_yet) return out;
    out += chunk(index, form_.chat ? Json(Json::Object()) : Json(""));
    if (std::ranges::count(choices_, Finish::not_yet, &Choice::finish) > 0) return out;
    if (form_.stream_usage) {
        Json last = envelope({});
        last.set("usage", usage());
        out += data(last);
    }
    return out + "data: [DONE]\n\n";
}

std::string CompletionsWriter::failure(const Refusal& refusal) { return data(openai_error(refusal)); }

Json CompletionsWriter::whole() const {
    Json::Array written;
    for (const Choice& choice : choices_) {
        const size_t index = written.size();
        int64_t offset = choice.text_offset;
        written.push_back(choice_entry(index, form_.chat ? message(index) : choice.reply.answer,
                                       form_.logprobs ? logprobs(choice.logprobs, offset) : Json()));
    }
    Json body = envelope(std::move(written));
    body.set("usage", usage());
    return body;
}

std::string CompletionsWriter::echo(size_t index) {
    Choice& choice = choices_[index];
    if (form_.echoes.empty() || std::exchange(choice.has_echoed, true)) return "";
    const Echo& prompt = form_.echoes[index];
    choice.reply.answer = prompt.text;
    choice.text_offset = -characters_in(prompt.unwritten);
    if (prompt.scores) choice.logprobs = prompt.scores->all();
    return form_.stream ? chunk(index, prompt.text) : "";
}

// A token whose text was held back has its log-probabilities sent with the next chunk.
std::string CompletionsWriter::chunk(size_t index, Json content) {
    Choice& choice = choices_[index];
    Json unsent = choice.logprobs.empty() ? Json() : logprobs(std::exchange(choice.logprobs, {}), choice.text_offset);
    return data(envelope({choice_entry(index, std::move(content), std::move(unsent))}));
}

// The event is the latest of the reply.
Json CompletionsWriter::delta(size_t index, const ReplyEvent& event) const {
    if (!form_.chat) return event.text;
    if (event.kind == ReplyEvent::Kind::answer) return Json::Object{{"content", event.text}};
    if (event.kind == ReplyEvent::Kind::reasoning) return Json::Object{{"reasoning_content", event.text}};
    const size_t number = choices_[index].reply.tool_calls.size() - 1;
    Json call = event.kind == ReplyEvent::Kind::tool_call
                    ? tool_call(index, number, "")
                    : Json::Object{{"function", Json::Object{{"arguments", event.text}}}};
    call.set("index", number);
    return Json::Object{{"tool_calls", Json::Array{call}}};
}

Json CompletionsWriter::message(size_t index) const {
    const Reply& reply = choices_[index].reply;
    const bool only_calls = reply.answer.empty() && !reply.tool_calls.empty();
    Json result = Json::Object{{"role", "assistant"}, {"content", only_calls ? Json() : reply.answer}};
    if (!reply.reasoning.empty()) result.set("reasoning_content", reply.reasoning);
    Json::Array calls;
    for (const Reply::ToolCall& call : reply.tool_calls)
        calls.push_back(tool_call(index, calls.size(), call.arguments));
    if (!calls.empty()) result.set("tool_calls", std::move(calls));
    return result;
}

Json CompletionsWriter::tool_call(size_t index, size_t number, const std::string& arguments) const {
    const std::string& name = choices_[index].reply.tool_calls[number].name;
    return Json::Object{{"id", text("call_{}_{}", id_, number * choices_.size() + index)},
                        {"type", "function"},
                        {"function", Json::Object{{"name", name}, {"arguments", arguments}}}};
}

Json CompletionsWriter::logprobs(std::span<const TokenLogprobs> tokens, int64_t& offset) const {
    return form_.chat ? chat_logprobs(tokens, tokenizer_) : text_logprobs(tokens, tokenizer_, offset);
}

// A prompt counts once, however many choices it has.
Json CompletionsWriter::usage() const {
    int64_t prompt = 0, reused = 0, generated = 0, reasoning = 0, drafted = 0, accepted = 0;
    for (size_t index = 0; index < choices_.size(); ++index) {
        const GenerationStats& stats = choices_[index].stats;
        generated += stats.generated;
        reasoning += stats.reasoning;
        drafted += stats.drafted;
        accepted += stats.accepted;
        if (index % form_.choices_per_prompt != 0) continue;
        prompt += stats.prompt;
        reused += stats.reused;
    }
    return Json::Object{
        {"prompt_tokens", prompt},
        {"completion_tokens", generated},
        {"total_tokens", prompt + generated},
        {"prompt_tokens_details", Json::Object{{"cached_tokens", reused}}},
        {"completion_tokens_details", Json::Object{{"reasoning_tokens", reasoning},
                                                   {"accepted_prediction_tokens", accepted},
                                                   {"rejected_prediction_tokens", drafted - accepted}}}};
}

Json CompletionsWriter::envelope(Json::Array choices) const {
    const char* object = !form_.chat ? "text_completion" : form_.stream ? "chat.completion.chunk" : "chat.completion";
    return Json::Object{{"id", (form_.chat ? "chatcmpl-" : "cmpl-") + id_},
                        {"object", object},
                        {"created", created_},
                        {"model", form_.model},
                        {"choices", std::move(choices)}};
}

Json CompletionsWriter::choice_entry(size_t index, Json content, Json token_logprobs) const {
    const char* key = !form_.chat ? "text" : form_.stream ? "delta" : "message";
    const Finish finish = choices_[index].finish;
    return Json::Object{{"index", index},
                        {key, std::move(content)},
                        {"logprobs", std::move(token_logprobs)},
                        {"finish_reason", finish == Finish::not_yet ? Json() : finish_reason(finish)}};
}

}  // namespace kerf::server
