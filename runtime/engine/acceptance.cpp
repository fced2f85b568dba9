#include "runtime/engine/acceptance.h"

#include <algorithm>
#include <bit>

namespace kerf {
namespace {

constexpr double kPriorTrials = 2, kFading = 0.96;

// The costs are estimates, so drafts must promise this much.
constexpr double kLeastSpeedup = 1.05;

// Each right draft lengthens the match that speaks for the next.
int evidence_at(int evidence, int index) { return evidence ? evidence + index : 0; }

int grade_of(int evidence, int grades) {
    return std::min(static_cast<int>(std::bit_width(static_cast<unsigned>(evidence))), grades - 1);
}

}  // namespace

double Acceptance::chance(int evidence, int index) const {
    const int own = evidence_at(evidence, index);
    const Counts& counts = counts_[grade_of(own, kGrades)];
    return (counts.right + kPriorTrials * drafter_->prior(own)) / (counts.trials + kPriorTrials);
}

void Acceptance::record(const Proposal& proposal, std::span<const int> actual) {
    for (int index = 0; index < std::min(std::ssize(proposal.tokens), std::ssize(actual)); ++index) {
        Counts& counts = counts_[grade_of(evidence_at(proposal.evidence, index), kGrades)];
        const bool right = proposal.tokens[index] == actual[index];
        counts = {.right = counts.right * kFading + right, .trials = counts.trials * kFading + 1};
        if (!right) return;
    }
}

Depth best_depth(std::span<const double> chances, DraftCost draft_cost, const StepCost& step_cost, int sequences) {
    const double plain = step_cost(sequences);
    Depth best;
    double tokens = 1, all_right = 1;
    for (int drafts = 1; drafts <= std::ssize(chances); ++drafts) {
        all_right *= chances[drafts - 1];
        tokens += all_right;
        const double speedup = tokens * plain / (step_cost(sequences * (1 + drafts)) + draft_cost.of(drafts) * plain);
        if (speedup > std::max(best.speedup, kLeastSpeedup)) best = {.drafts = drafts, .speedup = speedup};
    }
    return best;
}

}  // namespace kerf
