// The flags and the output that `run`, `chat` and `serve` share.
#pragma once

#include "cli/flags.h"
#include "runtime/chatting.h"
#include "runtime/sampling_overrides.h"

namespace kerf::cli {

class GenerationFlags {
public:
    explicit GenerationFlags(Flags& flags);

    // The checkpoint's defaults, overridden by the flags. Without --seed, each call draws a new one.
    GenerationOptions options(const Language& language) const;

    // A conversation with no turn yet.
    Conversation new_conversation(const Language& language) const;

    // Whether a flag was given that means nothing without a chat template.
    bool needs_template() const { return system_ || thinking_ || think_budget_; }

private:
    std::optional<std::string> system_;
    SamplingOverrides sampling_;
    std::optional<int> think_budget_;
    std::optional<Thinking> thinking_;
    std::vector<std::string> stop_;
    int max_tokens_ = INT32_MAX;
};

// The tokens of a prompt and its reply, and how fast they went.
std::string speed_line(const GenerationStats& stats, const Device& device);

// Calls `generate` with a listener that writes the answer to stdout as it comes and the reasoning to
// `reasoning_stream`. The progress and the speed go to stderr.
ReplyOutcome stream_reply(const Engine& engine, std::FILE* reasoning_stream, const std::atomic<bool>* cancel,
                          const std::function<ReplyOutcome(const ReplyListener&)>& generate);

}  // namespace kerf::cli
