// What every front end asks of the engine, and what it is told.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "ggml/graph/step.h"
#include "runtime/chat/reply_parser.h"
#include "runtime/engine/logprobs.h"
#include "runtime/engine/turns.h"
#include "runtime/images/prompt.h"

namespace kerf {

struct Constraint;

struct GenerationOptions {
    Sampling sampling;
    int max_tokens = INT32_MAX;
    std::vector<std::string> stop;                 // looked for in the answer alone
    std::optional<int> think_budget;               // tokens of reasoning, after which the model is made to answer
    bool ignore_stop_tokens = false;               // they then count as text, so that a reply has a known length
    bool one_call = false;                         // end the reply where a second tool call would begin
    std::optional<int> top_logprobs;               // nothing if no log-probabilities are wanted
    std::vector<TokenBias> logit_bias;             // in any order
    std::shared_ptr<const Constraint> constraint;  // null for none
};

struct Request {
    Prompt prompt;
    std::unique_ptr<ReplyParser> parser;  // null for a request of bare tokens, which gets no text
    GenerationOptions options;
    std::string cache_salt;  // requests with different salts reuse nothing of one another
    Turns turns;             // for bare tokens; those of a text are read from it
    int dropped = 0;         // as in PreparedPrompt, for the front end to tell

    // The engine's thread calls these, so they must be quick. `on_progress` tells that the stream has more.
    // `on_logits` gets those of the prompt's tokens from position `first_logits` on, a step's rows at a time.
    std::function<void()> on_progress;
    std::function<void(int first, std::span<const float> rows)> on_logits;
    int first_logits = 0;

    std::unique_ptr<TokenMasks> masks;  // Engine::submit makes them from the constraint
};

enum class Finish : uint8_t {
    not_yet,
    stop,        // the model ended the reply, or a stop string did
    tool_calls,  // the model ended it, and waits for their results
    length,      // max_tokens
    context,     // the context is full
    cancelled,
};

struct GenerationStats {
    int prompt = 0, reused = 0, generated = 0;  // tokens
    int reasoning = 0;                          // those of `generated` that came while the reasoning was open
    int preemptions = 0;                        // how often it gave up its pages to older requests

    // The steps after the first token, the drafts that they verified, and those of them that the reply took.
    int rounds = 0, drafted = 0, accepted = 0;

    // From leaving the queue to the first token, and from there to the last.
    double prompt_seconds = 0, generation_seconds = 0;
};

// What one step has brought.
struct Progress {
    std::optional<int> prompt_done;  // tokens; at the start, and after each step of the prompt
    std::vector<ReplyEvent> events;
    std::vector<TokenLogprobs> logprobs;
    Finish finish = Finish::not_yet;
    std::string stop_string;  // that has ended the reply, if one has
    GenerationStats stats;
};

// Any of these may be empty.
struct ReplyListener {
    std::function<bool(const ReplyEvent&)> on_event;     // false cancels the reply
    std::function<void(int done, int total)> on_prompt;  // before each step of the prompt, and after the last
    const std::atomic<bool>* cancel = nullptr;
    std::function<void(const TokenLogprobs&)> on_logprobs;  // for each token, before any text that it brings
    std::function<void(int messages)> on_dropped;           // before a chat's reply: PreparedPrompt::dropped
};

struct ReplyOutcome {
    Reply reply;  // a cancelled one goes as far as the listener heard it
    std::vector<TokenLogprobs> logprobs;
    Finish finish = Finish::not_yet;
    GenerationStats stats;

    bool is_withdrawn() const { return finish == Finish::cancelled && reply == Reply(); }
};

}  // namespace kerf
