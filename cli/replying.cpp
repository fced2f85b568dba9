#include "cli/replying.h"

#include "base/text.h"
#include "cli/terminal.h"
#include "runtime/chat/thinking.h"

namespace kerf::cli {
namespace {

// Shows events as they come, with each kind starting on a line of its own.
class ReplyPrinter {
public:
    explicit ReplyPrinter(std::FILE* reasoning_stream) : reasoning_stream_(reasoning_stream) {}

    void show(const ReplyEvent& event) {
        const bool reasoning = event.kind == ReplyEvent::Kind::reasoning;
        if (reasoning != in_reasoning_) end_line();
        in_reasoning_ = reasoning;
        print(event.text, stream(), reasoning);
        line_open_ = event.text.back() != '\n';
    }

    void end_line() {
        if (line_open_) print("\n", stream());
        line_open_ = false;
    }

private:
    std::FILE* stream() const { return in_reasoning_ ? reasoning_stream_ : stdout; }

    std::FILE* reasoning_stream_;
    bool in_reasoning_ = false, line_open_ = false;
};

}  // namespace

std::string speed_line(const GenerationStats& stats, const Device& device) {
    const auto rate = [](int tokens, double seconds) {
        return tokens > 0 && seconds > 0 ? text(" at {:.1f} tok/s", tokens / seconds) : "";
    };
    // The first token of the reply comes with the prompt's last step.
    return text("[{}: prompt {} tokens{}{}, reply {} tokens{}]", device.name(), stats.prompt,
                stats.reused ? text(" ({} reused)", stats.reused) : "",
                rate(stats.generated ? stats.prompt - stats.reused : 0, stats.prompt_seconds), stats.generated,
                rate(stats.generated - 1, stats.generation_seconds));
}

GenerationFlags::GenerationFlags(Flags& flags) {
    flags.group("Generation (defaults come from the checkpoint)");
    flags.option("-n,--max-tokens", "N", "The most tokens in a reply", integer_into(max_tokens_, 0));
    flags.option("--system", "TEXT", "The system message", text_into(system_));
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
    flags.option("--seed", "N", "Makes sampling repeatable",
                 [this](const std::string& value) { sampling_.seed = parse_integer(value, 0, INT64_MAX); });
    flags.repeatable("--stop", "TEXT", "End the answer before this text; repeatable", stop_);
    flags.option("--think", "LEVEL", "Reasoning: on, off, low, medium or high", [this](const std::string& value) {
        thinking_ = static_cast<Thinking>(parse_choice(value, {"off", "on", "low", "medium", "high"}));
    });
    flags.option("--think-budget", "N", "The most tokens of reasoning", integer_into(think_budget_, 0));
}

GenerationOptions GenerationFlags::options(const Language& language) const {
    return {.sampling = sampling_.applied_to(with_new_seed(language.default_sampling())),
            .max_tokens = max_tokens_,
            .stop = stop_,
            .think_budget = think_budget_};
}

Conversation GenerationFlags::new_conversation(const Language& language) const {
    ChatRequest request;
    if (thinking_) request.set_thinking(*thinking_);
    if (thinking_ && !takes_thinking(language.chat_template()))
        note("warning: --think has no effect: this model's chat template has no setting for reasoning");
    if (think_budget_ && !marks_reasoning(language.chat_template().reply_format()))
        note("warning: --think-budget has no effect: this model's chat template marks no reasoning");
    Conversation conversation(language.chat_template());
    conversation.set_request(std::move(request));
    if (system_) conversation.add(Message::checked(Role::system, *system_));
    return conversation;
}

ReplyOutcome stream_reply(const Engine& engine, std::FILE* reasoning_stream, const std::atomic<bool>* cancel,
                          const std::function<ReplyOutcome(const ReplyListener&)>& generate) {
    ReplyPrinter printer(reasoning_stream);
    ProgressBar bar(ProgressBar::Unit::tokens);
    const auto on_event = [&](const ReplyEvent& event) {
        printer.show(event);
        return true;
    };
    const auto on_prompt = [&](int done, int total) {
        done < total ? bar.update("reading the prompt", done, total) : bar.erase();
    };
    ReplyOutcome outcome = generate({on_event, on_prompt, cancel});
    bar.erase();
    printer.end_line();
    if (outcome.finish == Finish::context)
        note(text("warning: the reply was cut off, because the context of {} tokens is full; --ctx raises it",
                  engine.context()));
    note(speed_line(outcome.stats, engine.device()));
    return outcome;
}

}  // namespace kerf::cli
