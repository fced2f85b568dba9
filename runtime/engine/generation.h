// One reply in the making: from a prompt's tokens to events of text.
#pragma once

#include <chrono>

#include "runtime/engine/engine.h"
#include "runtime/language.h"
#include "runtime/text/text_stream.h"

namespace kerf {

struct GenerationOptions {
    Sampling sampling;
    int max_tokens = INT32_MAX;
    std::vector<std::string> stop;    // looked for in the answer alone
    std::optional<int> think_budget;  // tokens of reasoning, after which the model is made to answer
    bool ignore_stop_tokens = false;  // they then count as text, so that a reply has a known length
};

enum class Finish : uint8_t { not_yet, stop, length, context };

struct GenerationStats {
    int prompt = 0, reused = 0, generated = 0;  // tokens
    double prompt_seconds = 0, generation_seconds = 0;
};

// Any of these may be empty.
struct ReplyListener {
    std::function<bool(const ReplyEvent&)> on_event;     // false cancels the reply
    std::function<void(int done, int total)> on_prompt;  // before each step of the prompt, and after the last
    const std::atomic<bool>* cancel = nullptr;
};

struct ReplyOutcome {
    Reply reply;
    Finish finish = Finish::not_yet;
    bool cancelled = false;  // `finish` is then `stop`
    bool cut_by_stop_text = false;
    GenerationStats stats;

    bool is_withdrawn() const { return cancelled && reply == Reply(); }
};

// A fine-tune may add tokens to the tokenizer alone. Throws Status::invalid_argument, with its spelling, for a token
// beyond the model's `vocabulary`, which would fail a step and everything else in it.
void check_embeddings(std::span<const int> prompt, int vocabulary, const Tokenizer& tokenizer);

// It says what to feed and is told what was drawn, so that a caller may put several generations in one step.
class Generation {
public:
    // Takes over `slot`, and reuses the longest prefix that the engine has. Throws Status::context_full if no token of
    // a reply would fit, and what check_embeddings throws.
    Generation(Engine& engine, int slot, const Language& language, Prompt prompt, std::unique_ptr<ReplyParser> parser,
               const GenerationOptions& options);

    Finish finish() const { return finish_; }
    const GenerationStats& stats() const { return stats_; }
    int prompt_left() const { return stats_.generated ? 0 : static_cast<int>(pending_.size() - fed_); }

    // How many tokens that `other` begins with are in this prompt too, and have yet to be computed.
    int shared_ahead(std::span<const int> other) const;

    // Up to `most` tokens. Once the engine has run them, call `advance` with the token drawn, if the feed had an
    // output.
    Engine::Feed next_feed(int most) const;
    std::vector<ReplyEvent> advance(const Engine::Feed& fed, std::optional<int> drawn);

    // Both of those, in a step of its own.
    std::vector<ReplyEvent> step(const std::atomic<bool>* cancel = nullptr);

    // All steps, until the reply ends or is cancelled.
    ReplyOutcome run(const ReplyListener& listener);

    // Ends the reply where it is, and gives the text that was held back.
    std::vector<ReplyEvent> end(Finish why);

private:
    void remember_points_passed();
    std::string accept(int token);
    void pass_on(std::vector<ReplyEvent> parsed, std::vector<ReplyEvent>& events);

    Engine& engine_;
    const int slot_;
    const Language& language_;
    const GenerationOptions options_;
    std::unique_ptr<ReplyParser> parser_;
    TextStream characters_, answer_;  // before the parser and after it
    std::vector<PlacedImage> images_;
    std::vector<int> pending_;          // the prompt, and later the newest tokens of the reply
    size_t fed_ = 0;                    // of those
    std::vector<int> snapshot_points_;  // those still ahead in the prompt, rising
    int reasoning_tokens_ = 0;
    Finish finish_ = Finish::not_yet;
    GenerationStats stats_;
    std::chrono::steady_clock::time_point last_step_ = std::chrono::steady_clock::now();
};

}  // namespace kerf
