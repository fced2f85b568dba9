// The flags and the output that `run`, `chat` and `serve` share.
#pragma once

#include "cli/constraint_flags.h"
#include "cli/flags.h"
#include "cli/reply_printer.h"
#include "runtime/chatting.h"
#include "runtime/sampling_overrides.h"

namespace kerf::cli {

class GenerationFlags {
public:
    explicit GenerationFlags(Flags& flags) { declare(flags); }

    // So that parsing `flags` changes this object.
    void declare(Flags& flags);

    // Throws UsageError for flags that contradict each other, whatever the model.
    void check() const { constraint_.check(); }

    // The checkpoint's defaults, overridden by the flags. Without --seed, each call draws a new one.
    GenerationOptions options(const Language& language) const;

    // A conversation with no turn yet.
    Conversation new_conversation(const Language& language) const;

    // Gives a conversation the system message, the reasoning and the overflow, as far as flags name them.
    void apply_to(Conversation& conversation) const;
    void set_thinking(Conversation& conversation) const;
    const std::optional<std::string>& system() const { return system_; }
    Overflow overflow() const { return overflow_; }

    // Of those that mean nothing to the template.
    void warn_of_idle_flags(const ChatTemplate& chat_template) const;

    // The values in force: "temp 0.7, top-k 40, ...".
    std::string summary(const Language& language) const;

    // Whether a flag was given that means nothing without a chat template.
    bool needs_template() const { return system_ || thinking_ || think_budget_; }

private:
    std::optional<std::string> system_;
    SamplingOverrides sampling_;
    std::optional<int> think_budget_;
    std::optional<Thinking> thinking_;
    std::vector<std::string> stop_;
    std::vector<TokenBias> logit_bias_;
    ConstraintFlags constraint_;
    int max_tokens_ = INT32_MAX;
    Overflow overflow_ = Overflow::refuse;
};

// With those that concern only a reply in the terminal.
class ReplyFlags : public GenerationFlags {
public:
    explicit ReplyFlags(Flags& flags) : GenerationFlags(flags) { declare_own(flags); }
    void declare(Flags& flags);

    // Whether a reply with those options is to be shown as Markdown.
    bool renders(const GenerationOptions& options) const { return !plain_ && !options.constraint; }

private:
    void declare_own(Flags& flags);

    bool plain_ = false;
};

// The tokens of a prompt and its reply, and how fast they went.
std::string speed_line(const GenerationStats& stats, const Device& device);

// Calls `generate` with a listener that shows the reply as it comes. The progress and the speed go to stderr.
ReplyOutcome stream_reply(const Engine& engine, const ReplyDisplay& display,
                          const std::function<ReplyOutcome(ReplyListener)>& generate);

}  // namespace kerf::cli
