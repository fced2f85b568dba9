// OpenAI's chat completions and text completions.
#include "base/setting.h"
#include "base/text.h"
#include "runtime/text/excerpt.h"
#include "server/protocols/completions_writer.h"
#include "server/protocols/constraint_fields.h"
#include "server/protocols/request.h"

namespace kerf::server {
namespace {

constexpr int kMaxTopLogprobs = 20, kDefaultTextTokens = 16, kMaxChoices = 128;

// Tokens and their alternatives. Unlike a reply, an echo can be long at no cost to the client.
constexpr size_t kMaxEchoed = 2 << 20;

bool read_stream_usage(const Json& options) {
    if (options.is_null()) return false;
    for (const auto& [name, value] : options.object(""))
        if (name != "include_usage" && name != "include_obfuscation" && !value.is_null() && value != false)
            refuse_unsupported("stream_options", text("has {}, which is not supported", excerpt(name)));
    return read_flag(options["include_usage"], "stream_options.include_usage");
}

CompletionsWriter::Form read_form(const Call& call, bool chat, size_t prompts) {
    Fields& fields = call.fields;
    const size_t choices = fields.integer("n", 1, kMaxChoices).value_or(1);
    if (prompts * choices > static_cast<size_t>(call.most_replies))
        refuse(choices > 1 ? "n" : "prompt",
               text("asks for {} replies, and the server holds {} at once; ask for fewer, or raise its {}",
                    prompts * choices, call.most_replies, setting(Setting::queue)));
    return {.model = call.model.name,
            .chat = chat,
            .stream = fields.flag("stream"),
            .stream_usage = read_stream_usage(fields.object("stream_options")),
            .prompts = prompts,
            .choices_per_prompt = choices};
}

GenerationOptions read_completion_options(const Call& call) {
    GenerationOptions options = read_options(call, {"max_tokens", "max_completion_tokens"}, "stop");
    read_answer_format(call.fields.object("response_format"), "response_format", options);
    return options;
}

// Each of a prompt's choices draws with a seed of its own.
GenerationOptions for_choice(GenerationOptions options, size_t choice) {
    options.sampling.seed += choice;
    return options;
}

Work work_for(const Call& call, CompletionsWriter::Form form, const GenerationOptions& options) {
    form.logprobs = options.top_logprobs.has_value();
    return {.stream = form.stream,
            .writer = std::make_shared<CompletionsWriter>(std::move(form), call.model.language.tokenizer())};
}

GenerationOptions read_chat_options(const Call& call) {
    Fields& fields = call.fields;
    GenerationOptions options = read_completion_options(call);
    const std::optional<int64_t> top_logprobs = fields.integer("top_logprobs", 0, kMaxTopLogprobs);
    if (fields.flag("logprobs")) options.top_logprobs = top_logprobs.value_or(0);
    if (top_logprobs > 0 && !options.top_logprobs) refuse("top_logprobs", "needs logprobs to be true");
    if (options.top_logprobs) options.think_budget.reset();  // the server's default
    if (const auto budget = fields.integer("thinking_token_budget", 0, INT32_MAX)) options.think_budget = *budget;
    if (options.top_logprobs && options.think_budget)
        refuse("logprobs", "cannot go with a thinking budget, which puts in tokens that the model did not draw");
    options.one_call = !fields.flag("parallel_tool_calls", true);
    return options;
}

Work read_chat(const Call& call) {
    const CompletionsWriter::Form form = read_form(call, /*chat=*/true, /*prompts=*/1);
    GenerationOptions options = read_chat_options(call);
    const ChatRequest chat = read_openai_chat(call.fields, options);
    Work work = work_for(call, form, options);
    for (size_t choice = 0; choice < form.choices_per_prompt; ++choice) {
        work.replies.push_back(chat_reply(call, chat, for_choice(options, choice)));
        check_length(work.replies.back().prompt.tokens, "messages", call.model);
    }
    return work;
}

std::vector<int> read_prompt(const Json& prompt, const Call& call) {
    if (prompt.is_string()) return call.model.loaded->prompts().raw(prompt.string(""), {}, call.salt).prompt.tokens;
    if (!prompt.is_array()) refuse("prompt", "must be a string, a list of token ids, or a list of either");
    return read_token_ids(prompt, "prompt", call.model.loaded->engine().vocabulary());
}

std::string spelled(std::span<const int> tokens, const Tokenizer& tokenizer) {
    std::string bytes;
    for (const int token : tokens) bytes += tokenizer.bytes(token);
    return valid_utf8(bytes);
}

CompletionsWriter::Echo echo_of(const Json& prompt, Request& reply, const ServedModel& model) {
    const Tokenizer& tokenizer = model.language.tokenizer();
    CompletionsWriter::Echo echo{prompt.is_string() ? prompt.string("") : spelled(reply.prompt.tokens, tokenizer)};
    if (std::string prefix = spelled(tokenizer.prefix(), tokenizer);
        prompt.is_string() && !echo.text.starts_with(prefix))
        echo.unwritten = std::move(prefix);
    if (reply.options.top_logprobs)
        echo.scores = PromptScores::attach(reply, model.loaded->engine().vocabulary(), model.scores);
    return echo;
}

Work read_text(const Call& call) {
    const Json& given = call.fields["prompt"];
    const bool is_list = given.is_array() && !given.array("").empty() && !given.array("")[0].is_number();
    const std::span<const Json> prompts = is_list ? std::span(given.array("")) : std::span(&given, 1);
    CompletionsWriter::Form form = read_form(call, /*chat=*/false, prompts.size());
    GenerationOptions options = read_completion_options(call);
    if (options.max_tokens == INT32_MAX && call.fields["max_tokens"].is_null() &&
        call.fields["max_completion_tokens"].is_null())
        options.max_tokens = kDefaultTextTokens;
    options.top_logprobs = call.fields.integer("logprobs", 0, kMaxTopLogprobs);
    const bool echoes = call.fields.flag("echo");
    call.fields.check_unread();

    std::vector<Request> replies;
    size_t echoed = 0;
    for (const Json& prompt : prompts) {
        const std::vector<int> tokens = read_prompt(prompt, call);
        check_length(tokens, "prompt", call.model);
        echoed += tokens.size() * form.choices_per_prompt * (1 + options.top_logprobs.value_or(0));
        if (echoes && echoed > kMaxEchoed)
            refuse("echo", text("would give more than {} tokens and alternatives; ask for fewer at once", kMaxEchoed));
        for (size_t choice = 0; choice < form.choices_per_prompt; ++choice) {
            replies.push_back({.prompt = tokens,
                               .parser = ReplyParser::create(ReplyFormat::plain, "", {}),
                               .options = for_choice(options, choice),
                               .cache_salt = call.salt});
            if (echoes) form.echoes.push_back(echo_of(prompt, replies.back(), call.model));
        }
    }
    Work work = work_for(call, std::move(form), options);
    work.replies = std::move(replies);
    return work;
}

std::string early_failure(const Refusal& refusal) { return text("data: {}\n\n", openai_error(refusal).dump()); }

}  // namespace

const Protocol kChatCompletions{"/v1/chat/completions", "messages",           read_chat,
                                openai_error,           /*writes_text=*/true, early_failure};
const Protocol kCompletions{"/v1/completions", "prompt", read_text, openai_error, /*writes_text=*/true, early_failure};

}  // namespace kerf::server
