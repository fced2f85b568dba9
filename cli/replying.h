// The flags and the output that `run` and `chat` share.
#pragma once

#include <atomic>

#include "cli/flags.h"
#include "runtime/generation.h"

namespace kerf::cli {

class GenerationFlags {
public:
    explicit GenerationFlags(Flags& flags);

    // The checkpoint's defaults, overridden by the flags. Without --seed, each call draws a new one.
    GenerationOptions options(const Language& language) const;

    // A conversation with no turn yet.
    ChatRequest new_conversation() const;

    // Whether a flag was given that means nothing without a chat template.
    bool needs_template() const { return system_ || thinking_ || think_budget_; }

private:
    std::optional<std::string> system_;
    std::optional<float> temperature_, top_p_, min_p_, presence_penalty_, repeat_penalty_;
    std::optional<int> top_k_, think_budget_;
    std::optional<uint64_t> seed_;
    std::optional<Thinking> thinking_;
    std::vector<std::string> stop_;
    int max_tokens_ = INT32_MAX;
};

void add_message(ChatRequest& conversation, Json message);
void add_message(ChatRequest& conversation, const char* role, const std::string& content);

// Runs a generation until it ends or `interrupted` is set. The answer goes to stdout as it comes, the reasoning to
// `reasoning_stream`, and the speed to stderr.
Reply stream_reply(Generation& generation, const Engine& engine, std::FILE* reasoning_stream,
                   const std::atomic<bool>& interrupted);

}  // namespace kerf::cli
