// Chooses each reply's drafts for a step: from which drafter, and how many.
#pragma once

#include "runtime/engine/acceptance.h"
#include "runtime/engine/stepper.h"

namespace kerf {

// One reply's part in a step.
struct Round {
    const Sequence* sequence = nullptr;
    const Sampling* sampling = nullptr;
    int room = 0;  // the positions after the sequence that it may use

    // Speculator::plan sets these. The drafts last until its next call.
    std::span<const int> drafts;
    int ahead = 0;  // as in Run, like the next
    bool guesses_common = false;
};

// Its choices follow from the plan's costs and from each reply's own tokens, and never from a clock. So the same
// request under the same load takes the same steps, and gets the same bits.
class Speculator {
public:
    // Takes the drafters that the stepper's plan names, and loads a separate model. The stepper outlives it.
    explicit Speculator(Stepper& stepper);

    // The most room that a round can use.
    int reach() const { return reach_; }

    void plan(std::span<Round> rounds, int most_drafts);

    // As in Drafter.
    void forget(int slot);
    void clear() noexcept;

private:
    // What one drafter has done for one slot's reply.
    struct Track {
        Acceptance acceptance;
        Proposal proposal;
        int position = 0;  // of the proposal's first token

        // While drafts do not pay, one is made now and then, ever more seldom, to see whether they would again.
        int idle_rounds = 0, probe_after = 1;
    };

    struct Source {
        std::unique_ptr<Drafter> drafter;
        std::vector<Track> tracks;  // by slot
    };

    Depth depth(const Track& track, int evidence, int most, DraftCost draft_cost) const;
    int drafts_to_make(const Drafter& drafter, Track& track, int most) const;
    void gather_proposals(Source& source, std::span<const Round> rounds, int most);
    void choose_drafts(Round& round);
    void plan_ahead(Source& source, std::span<Round> rounds, int most);

    const StepCost step_cost_;
    const int fixed_drafts_;  // 0 if they follow the acceptance
    const int step_drafts_;   // the most in one step
    const int vocabulary_;
    std::vector<Source> sources_;
    int reach_ = 0;
    int sequences_ = 1;  // in the step that is being planned
};

}  // namespace kerf
