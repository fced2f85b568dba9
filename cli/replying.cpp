#include "cli/replying.h"

#include <unistd.h>

#include "base/os/terminal_guard.h"
#include "base/text.h"
#include "cli/terminal.h"
#include "runtime/chat/thinking.h"

namespace kerf::cli {
namespace {

const std::vector<std::string> kThinkingWords = {"off", "on", "low", "medium", "high"},
                               kOverflowWords = {"refuse", "drop"};

// "15043+2,198-100", or as in llama.cpp "198-inf".
std::vector<TokenBias> parse_biases(const std::string& list) {
    constexpr float kBan = -100;
    std::vector<TokenBias> biases;
    for (const std::string& item : split(list, ',')) {
        const size_t sign = item.find_first_of("+-");
        if (sign == item.npos || sign == 0)
            throw UsageError(text("must be token ids with their biases, such as 15043+2,198-100, not '{}'", list));
        const std::string bias = item.substr(sign + (item[sign] == '+'));
        biases.push_back({.id = static_cast<int>(parse_integer(item.substr(0, sign), 0, INT32_MAX)),
                          .bias = bias == "-inf" ? kBan : parse_number(bias, kBan, -kBan)});
    }
    return biases;
}

}  // namespace

std::string speed_line(const GenerationStats& stats, const Device& device) {
    const auto rate = [](int tokens, double seconds) {
        return tokens > 0 && seconds > 0 ? text(" at {:.1f} tok/s", tokens / seconds) : "";
    };
    // The first token of the reply comes with the prompt's last step.
    return text("[{}: prompt {} tokens{}{}, reply {} tokens{}{}]", device.name(), stats.prompt,
                stats.reused ? text(" ({} reused)", stats.reused) : "",
                rate(stats.generated ? stats.prompt - stats.reused : 0, stats.prompt_seconds), stats.generated,
                stats.drafted ? text(" ({} of {} drafts accepted)", stats.accepted, stats.drafted) : "",
                rate(stats.generated - 1, stats.generation_seconds));
}

void GenerationFlags::declare(Flags& flags) {
    flags.group("Generation (defaults come from the checkpoint)");
    flags.option("-n,--max-tokens", "N", "The most tokens in a reply", integer_into(max_tokens_, 0));
    flags.option("--system", "TEXT", "The system message",
                 [this](const std::string& value) { system_ = Message::checked(Role::system, value).text(); });
    flags.option("--temp", "X", "Temperature; 0 is greedy", number_into(sampling_.temperature, 0, kMaxTemperature));
    flags.option("--top-k", "N", "Keep the N likeliest tokens; 0 keeps all", integer_into(sampling_.top_k, 0));
    flags.option("--top-p", "X", "Keep the likeliest tokens that make up this probability",
                 number_into(sampling_.top_p, 0, 1));
    flags.option("--min-p", "X", "Drop tokens less than X times as likely as the best",
                 number_into(sampling_.min_p, 0, 1));
    flags.option("--presence-penalty", "X", "Lower the logits of tokens already in the reply by X",
                 number_into(sampling_.presence_penalty, -kMaxAddedPenalty, kMaxAddedPenalty));
    flags.option("--frequency-penalty", "X", "Lower them by X for each time that they are in it",
                 number_into(sampling_.frequency_penalty, -kMaxAddedPenalty, kMaxAddedPenalty));
    flags.option("--repeat-penalty", "X", "Divide the logits of tokens in the prompt or reply by X",
                 number_into(sampling_.repeat_penalty, kMinRepeatPenalty, kMaxRepeatPenalty));
    flags.option("--repeat-last-n", "N", "Apply that penalty to the last N tokens alone; -1 is all, and 0 none",
                 integer_into(sampling_.repeat_last_n, -1));
    flags.option("--logit-bias", "LIST", "Add to the logits of token ids, as in 15043+2,198-100; -100 bans one",
                 [this](const std::string& list) { logit_bias_ = parse_biases(list); });
    flags.option("--seed", "N", "Makes sampling repeatable",
                 [this](const std::string& value) { sampling_.seed = parse_integer(value, 0, INT64_MAX); });
    flags.repeatable("--stop", "TEXT", "End the answer before this text; repeatable", stop_);
    flags.option("--think", "on|off|low|medium|high", "Reasoning", [this](const std::string& value) {
        thinking_ = static_cast<Thinking>(parse_choice(value, kThinkingWords));
    });
    flags.option("--think-budget", "N", "The most tokens of reasoning", integer_into(think_budget_, 0));
    constraint_.declare(flags);
    flags.option("--overflow", "refuse|drop", "When a chat outgrows the context: refuse, or leave out its oldest turns",
                 choice_into(overflow_, kOverflowWords));
}

void ReplyFlags::declare(Flags& flags) {
    GenerationFlags::declare(flags);
    declare_own(flags);
}

void ReplyFlags::declare_own(Flags& flags) {
    flags.flag("--plain", "Show replies as they are written, without wrapping them or rendering Markdown", plain_);
}

GenerationOptions GenerationFlags::options(const Language& language) const {
    return {.sampling = sampling_.applied_to(with_new_seed(language.default_sampling())),
            .max_tokens = max_tokens_,
            .stop = stop_,
            .think_budget = think_budget_,
            .logit_bias = logit_bias_,
            .constraint = constraint_.constraint()};
}

Conversation GenerationFlags::new_conversation(const Language& language) const {
    constraint_.check();
    Conversation conversation(language.chat_template());
    warn_of_idle_flags(conversation.chat_template());
    apply_to(conversation);
    return conversation;
}

void GenerationFlags::apply_to(Conversation& conversation) const {
    if (thinking_) set_thinking(conversation);
    if (system_) conversation.set_system(system_);
    conversation.set_overflow(overflow_);
}

void GenerationFlags::set_thinking(Conversation& conversation) const {
    ChatRequest request = conversation.request();
    request.set_thinking(thinking_);
    conversation.set_request(std::move(request));
}

void GenerationFlags::warn_of_idle_flags(const ChatTemplate& chat_template) const {
    if (thinking_ && !takes_thinking(chat_template))
        note("warning: --think has no effect: this model's chat template has no setting for reasoning");
    if (think_budget_ && !marks_reasoning(chat_template.reply_format()))
        note("warning: --think-budget has no effect: this model's chat template marks no reasoning");
}

std::string GenerationFlags::summary(const Language& language) const {
    const Sampling sampling = options(language).sampling;
    std::string values =
        text("temp {}, top-k {}, top-p {}, min-p {}, overflow {}", sampling.temperature, sampling.top_k, sampling.top_p,
             sampling.min_p, kOverflowWords[static_cast<size_t>(overflow_)]);
    if (sampling.presence_penalty != 0) values += text(", presence-penalty {}", sampling.presence_penalty);
    if (sampling.frequency_penalty != 0) values += text(", frequency-penalty {}", sampling.frequency_penalty);
    if (sampling.repeat_penalty != 1) values += text(", repeat-penalty {}", sampling.repeat_penalty);
    if (sampling_.repeat_last_n) values += text(", repeat-last-n {}", *sampling_.repeat_last_n);
    if (sampling_.seed) values += text(", seed {}", *sampling_.seed);
    if (max_tokens_ != INT32_MAX) values += text(", max-tokens {}", max_tokens_);
    if (thinking_) values += text(", think {}", kThinkingWords[static_cast<size_t>(*thinking_)]);
    if (think_budget_) values += text(", think-budget {}", *think_budget_);
    for (const std::string& stop : stop_) values += text(", stop {}", Json(stop).dump());
    for (const TokenBias& token : logit_bias_) values += text(", logit-bias {}{:+}", token.id, token.bias);
    if (const auto constraint = constraint_.constraint()) values += ", answers held to " + constraint->name;
    return values;
}

ReplyOutcome stream_reply(const Engine& engine, const ReplyDisplay& display,
                          const std::function<ReplyOutcome(ReplyListener)>& generate) {
    const TerminalGuard no_echo(STDOUT_FILENO, TerminalGuard::Unread::kept);  // an echo would move the cursor
    ReplyPrinter printer(display);
    ProgressBar bar(ProgressBar::Unit::tokens);
    const auto on_event = [&](const ReplyEvent& event) {
        printer.show(event);
        return true;
    };
    const auto on_prompt = [&](int done, int total) {
        done < total ? bar.update("reading the prompt", done, total) : bar.erase();
    };
    ReplyOutcome outcome;
    try {
        outcome = generate({on_event, on_prompt});
    } catch (const Error&) {
        printer.finish();
        throw;
    }
    bar.erase();
    printer.finish();
    if (outcome.finish == Finish::context)
        note(text("warning: the reply was cut off, because the context of {} tokens is full; --ctx raises it",
                  engine.context()));
    note(speed_line(outcome.stats, engine.device()));
    return outcome;
}

}  // namespace kerf::cli
