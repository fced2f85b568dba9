// Drafts by a smaller model with the same vocabulary.
#pragma once

#include "runtime/engine/drafters/drafter.h"
#include "runtime/engine/stepper.h"

namespace kerf {

// It has a prefix cache of its own, and reads a sequence only when it is asked for drafts. So it costs nothing while
// drafts do not pay. It sees an image as a run of token 0, and draws without penalties or constraints.
class SmallModelDrafter final : public Drafter {
public:
    // Loads the plan, to draft for `target`.
    SmallModelDrafter(Plan plan, const Stepper& target, DraftCost cost);

    DraftCost cost() const override { return cost_; }
    double prior(int /*evidence*/) const override { return 0.7; }
    void propose(std::span<const Ask> asks) override;
    void forget(int slot) override;
    void clear() noexcept override;

private:
    // Brings the copy of the ask's sequence up to date, and gives it pages. Null if the cache has no room.
    Sequence* follow(const Ask& ask);

    std::vector<const Ask*> catch_up(std::span<const Ask> asks);
    void extend(std::span<const Ask* const> asks);
    Feed feed_of(const Ask& ask, int start, std::span<const int> tokens) const;
    std::span<const int> run();

    Stepper stepper_;
    PrefixCache cache_;
    const DraftCost cost_;
    const int vocabulary_;  // the target's: either model may have more rows of padding

    // A model with recurrent state or windows cannot go back over whole steps. It keeps the sequence's last token and
    // its own drafts as drafts, and feeds them again in every step.
    const bool rewindable_;

    std::vector<Sequence> sequences_;  // by the target's slot
    std::vector<Feed> feeds_;
};

}  // namespace kerf
