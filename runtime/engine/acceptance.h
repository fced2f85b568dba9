// How often one drafter has been right in one reply, and how many drafts that makes worth their time.
#pragma once

#include <array>

#include "models/plan/step_cost.h"
#include "runtime/engine/drafters/drafter.h"

namespace kerf {

class Acceptance {
public:
    // The drafter outlives it.
    explicit Acceptance(const Drafter& drafter) : drafter_(&drafter) {}

    // The chance that a proposal's draft number `index` is right, if those before it are.
    double chance(int evidence, int index) const;

    // Compares a proposal with the tokens that came, as far as those go. It need not have been verified.
    void record(const Proposal& proposal, std::span<const int> actual);

private:
    // Both fade with every trial, so that a reply may turn from prose to code and back.
    struct Counts {
        double right = 0, trials = 0;
    };
    static constexpr int kGrades = 7;  // of evidence, by powers of two

    const Drafter* drafter_;
    std::array<Counts, kGrades> counts_;
};

struct Depth {
    int drafts = 0;
    double speedup = 1;  // over plain decoding
};

// The number of drafts, up to chances.size(), that gives the most tokens in a given time if each of `sequences` does
// the same. Drafts that have been made already have no `draft_cost`.
Depth best_depth(std::span<const double> chances, DraftCost draft_cost, const StepCost& step_cost, int sequences);

}  // namespace kerf
