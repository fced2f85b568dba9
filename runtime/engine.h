// A loaded model and the sequences that it is working on, at the level of tokens.
#pragma once

#include "models/split/plan.h"

namespace kerf {

// One thread at a time may use an engine.
class Engine {
public:
    // More tokens for one slot.
    struct Feed {
        int slot = 0;
        std::span<const int> tokens;
        int outputs = 0;  // how many of the last tokens need logits; the very last is also sampled from
        Sampling sampling;
    };

    // Throws Status::out_of_memory if the plan does not fit.
    Engine(Plan plan, const LoadProgress& progress);

    Program& program() { return *program_; }
    const Device& device() const { return program_->device(); }
    int vocabulary() const { return program_->graph().values[logits_].width; }
    int context() const { return program_->capacity().context; }
    int slots() const { return program_->capacity().slots; }
    int step_tokens() const { return program_->capacity().tokens; }

    // What a slot has processed.
    std::span<const int> tokens(int slot) const { return slots_[slot].tokens; }
    void clear(int slot) { slots_[slot].tokens.clear(); }

    // Makes the slot hold as long a proper prefix of `prompt` as it can without computing, and returns its length.
    int reuse_prefix(int slot, std::span<const int> prompt);

    // Starts the penalties' memory afresh, with these tokens as the prompt.
    void begin_penalties(int slot, std::span<const int> prompt);

    // At most step_tokens() in all. Returns the drawn token of each feed that has outputs, in order.
    // Throws Status::context_full before doing anything, and Status::device if a logit is not finite.
    std::vector<int> step(std::span<const Feed> feeds);

    // The last step's logits, [outputs, vocabulary].
    std::vector<float> logits();

private:
    struct Slot {
        std::vector<int> tokens, pages;
    };

    [[noreturn]] void report_non_finite() const;

    std::unique_ptr<Program> program_;
    ValueId logits_, sampled_;
    std::vector<Slot> slots_;
    bool rewindable_ = true;  // no recurrent state and no window: dropping tokens is just forgetting them
    int outputs_ = 0;         // of the last step
};

// Feeds a whole sequence to a cleared slot 0, and hands over the logits of each step with the position of their first
// row. The plan must have all_logits.
void score(Engine& engine, std::span<const int> tokens,
           const std::function<void(int first, std::span<const float> logits)>& take);

}  // namespace kerf
