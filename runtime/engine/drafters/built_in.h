// Drafts by an MTP head or a DFlash drafter, which are parts of the model's own graph (models/split/stages.h).
#pragma once

#include "runtime/engine/drafters/drafter.h"
#include "runtime/engine/stepper.h"

namespace kerf {

class HeadDrafter final : public Drafter {
public:
    // The stepper outlives it.
    explicit HeadDrafter(Stepper& stepper) : stepper_(stepper), drafting_(stepper.drafting()) {}

    DraftCost cost() const override { return drafting_.draft_cost; }
    int most_drafts() const override { return drafting_.block ? drafting_.block : kMostDrafts; }
    double prior(int /*evidence*/) const override { return 0.75; }
    bool works_ahead() const override { return true; }

    void propose(std::span<const Ask> asks) override {
        for (const Ask& ask : asks) {
            std::vector<int>& tokens = ask.proposal->tokens = stepper_.guesses(ask.sequence->slot);
            if (std::ssize(tokens) > ask.most) tokens.resize(ask.most);
        }
    }

private:
    const Stepper& stepper_;
    const Drafting& drafting_;
};

// Whether the last tokens are nearly all below kCommonTokens, so that the head need not consider the others.
bool keeps_to_common_tokens(std::span<const int> tokens, int vocabulary);

// Hands over an MTP head's logits for each token but the first, a row at a time, as it guesses what follows that token.
// The plan must have the head. It takes a step for each token, and the cache must have room for them all.
void score_with_head(Stepper& stepper, PrefixCache& cache, const std::vector<int>& tokens,
                     const std::function<void(std::span<const float> logits)>& take);

}  // namespace kerf
