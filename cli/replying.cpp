#include "cli/replying.h"

#include <random>

#include "cli/terminal.h"
#include "ggml/base/text.h"

namespace kerf::cli {
namespace {

// Shows events as they come, with each kind starting on a line of its own.
class ReplyPrinter {
public:
    explicit ReplyPrinter(std::FILE* reasoning_stream) : reasoning_stream_(reasoning_stream) {}

    void show(const std::vector<ReplyEvent>& events) {
        for (const ReplyEvent& event : events) {
            const bool reasoning = event.kind == ReplyEvent::Kind::reasoning;
            if (reasoning != in_reasoning_) end_line();
            in_reasoning_ = reasoning;
            print(event.text, stream(), reasoning);
            line_open_ = event.text.back() != '\n';
            reply_.add(event);
        }
    }

    const Reply& finish() {
        end_line();
        return reply_;
    }

private:
    std::FILE* stream() const { return in_reasoning_ ? reasoning_stream_ : stdout; }

    void end_line() {
        if (line_open_) print("\n", stream());
        line_open_ = false;
    }

    std::FILE* reasoning_stream_;
    bool in_reasoning_ = false, line_open_ = false;
    Reply reply_;
};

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

}  // namespace

GenerationFlags::GenerationFlags(Flags& flags) {
    flags.group("Generation (defaults come from the checkpoint)");
    flags.option("-n,--max-tokens", "N", "The most tokens in a reply", integer_into(max_tokens_, 0));
    flags.option("--system", "TEXT", "The system message", text_into(system_));
    flags.option("--temp", "X", "Temperature; 0 is greedy", number_into(temperature_, 0, 100));
    flags.option("--top-k", "N", "Keep the N likeliest tokens; 0 keeps all", integer_into(top_k_, 0));
    flags.option("--top-p", "X", "Keep the likeliest tokens that make up this probability", number_into(top_p_, 0, 1));
    flags.option("--min-p", "X", "Drop tokens less than X times as likely as the best", number_into(min_p_, 0, 1));
    flags.option("--presence-penalty", "X", "Lower the logits of tokens already in the reply by X",
                 number_into(presence_penalty_, -10, 10));
    flags.option("--repeat-penalty", "X", "Divide the logits of tokens in the prompt or reply by X",
                 number_into(repeat_penalty_, 0.01F, 100));
    flags.option("--seed", "N", "Makes sampling repeatable",
                 [this](const std::string& value) { seed_ = parse_integer(value, 0, INT64_MAX); });
    flags.repeatable("--stop", "TEXT", "End the reply before this text; repeatable", stop_);
    flags.option("--think", "LEVEL", "Reasoning: on, off, low, medium or high", [this](const std::string& value) {
        thinking_ = static_cast<Thinking>(parse_choice(value, {"off", "on", "low", "medium", "high"}));
    });
    flags.option("--think-budget", "N", "The most tokens of reasoning", integer_into(think_budget_, 0));
}

GenerationOptions GenerationFlags::options(const Language& language) const {
    Sampling sampling = language.default_sampling();
    sampling.temperature = temperature_.value_or(sampling.temperature);
    sampling.top_k = top_k_.value_or(sampling.top_k);
    sampling.top_p = top_p_.value_or(sampling.top_p);
    sampling.min_p = min_p_.value_or(sampling.min_p);
    sampling.presence_penalty = presence_penalty_.value_or(sampling.presence_penalty);
    sampling.repeat_penalty = repeat_penalty_.value_or(sampling.repeat_penalty);
    sampling.seed = seed_ ? *seed_ : std::random_device()();
    return {sampling, max_tokens_, stop_, think_budget_};
}

ChatRequest GenerationFlags::new_conversation() const {
    ChatRequest conversation{Json::Array()};
    if (system_) add_message(conversation, "system", *system_);
    if (thinking_) conversation.set_thinking(*thinking_);
    return conversation;
}

void add_message(ChatRequest& conversation, Json message) {
    Json::Array messages = conversation.messages.array("the messages");
    messages.push_back(std::move(message));
    conversation.messages = std::move(messages);
}

void add_message(ChatRequest& conversation, const char* role, const std::string& content) {
    add_message(conversation, Json::Object{{"role", role}, {"content", content}});
}

Reply stream_reply(Generation& generation, const Engine& engine, std::FILE* reasoning_stream,
                   const std::atomic<bool>& interrupted) {
    ReplyPrinter printer(reasoning_stream);
    ProgressBar bar(ProgressBar::Unit::tokens);
    const GenerationStats& stats = generation.stats();
    while (generation.finish() == Finish::not_yet) {
        const std::vector<ReplyEvent> events = interrupted ? generation.end(Finish::stop) : generation.step();
        if (generation.prompt_left()) {
            bar.update("reading the prompt", stats.prompt - generation.prompt_left(), stats.prompt);
        } else {
            bar.erase();
        }
        printer.show(events);
    }
    bar.erase();
    const Reply& reply = printer.finish();
    if (generation.finish() == Finish::context)
        note(text("warning: the reply was cut off, because the context of {} tokens is full; --ctx raises it",
                  engine.context()));
    note(speed_line(stats, engine.device()));
    return reply;
}

}  // namespace kerf::cli
