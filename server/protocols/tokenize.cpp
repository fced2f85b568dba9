// /tokenize and /detokenize, as vLLM has them.
#include "base/text.h"
#include "server/protocols/request.h"

namespace kerf::server {
namespace {

// Evaluations tokenize documents that are longer than the context, so these have bounds of their own.
constexpr size_t kMaxTextBytes = 2 << 20;
constexpr int kMaxTokens = 1 << 20;

std::vector<int> tokenize_text(const Call& call) {
    const std::string& prompt = call.fields["prompt"].string("prompt");
    const bool with_prefix = call.fields.flag("add_special_tokens", true);
    call.fields.check_unread();
    const Tokenizer& tokenizer = call.model.language.tokenizer();
    if (prompt.size() > kMaxTextBytes)
        refuse("prompt", text("is longer than {}; send it in parts", bytes_text(kMaxTextBytes)));
    std::vector<int> tokens = tokenizer.encode(prompt);
    return with_prefix ? tokenizer.with_prefix(std::move(tokens)) : tokens;
}

std::vector<int> tokenize_chat(const Call& call) {
    if (call.fields.flag("add_special_tokens"))
        refuse_unsupported("add_special_tokens", "cannot go with messages, whose template writes those");
    GenerationOptions unused;
    Prompt prompt = chat_reply(call, read_openai_chat(call.fields, unused), {}).prompt;
    if (!prompt.images.empty())
        refuse_unsupported("messages", "hold an image, which has no token ids; /v1/messages/count_tokens counts it");
    return std::move(prompt.tokens);
}

Work tokenize(const Call& call) {
    const bool with_spellings = call.fields.flag("return_token_strs");
    const std::vector<int> tokens =
        call.fields.body()["messages"].is_null() ? tokenize_text(call) : tokenize_chat(call);
    Json body = Json::Object{{"count", tokens.size()}, {"max_model_len", call.model.loaded->engine().context()}};
    body.set("tokens", Json::Array(tokens.begin(), tokens.end()));
    if (with_spellings) {
        Json::Array spellings;
        for (const int token : tokens) spellings.emplace_back(valid_utf8(call.model.language.tokenizer().bytes(token)));
        body.set("token_strs", std::move(spellings));
    }
    return {.body = std::move(body)};
}

Work detokenize(const Call& call) {
    const Tokenizer& tokenizer = call.model.language.tokenizer();
    const int vocabulary = std::max(tokenizer.size(), call.model.loaded->engine().vocabulary());
    const std::vector<int> tokens = read_token_ids(call.fields["tokens"], "tokens", vocabulary);
    if (std::ssize(tokens) > kMaxTokens) refuse("tokens", text("are more than {}; send them in parts", kMaxTokens));
    call.fields.check_unread();
    std::string bytes;
    for (const int token : tokens) bytes += tokenizer.bytes(token);
    return {.body = Json::Object{{"prompt", valid_utf8(bytes)}}};
}

}  // namespace

const Protocol kTokenize{"/tokenize", "messages", tokenize, openai_error, /*writes_text=*/false};
const Protocol kDetokenize{"/detokenize", "tokens", detokenize, openai_error, /*writes_text=*/false};

}  // namespace kerf::server
