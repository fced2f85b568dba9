// How fast a model should run on some cards, from their speeds and those of their links. Estimates rank the ways to
// split it, and set the shares and the thresholds. They never decide what fits.
#pragma once

#include "models/plan/plan.h"
#include "models/plan/workload.h"

namespace kerf {

// `shares` add up to 1. A card that is named twice does the work of both.
Estimate estimate(const Workload& work, const std::vector<Device>& cards, SplitMode mode,
                  const std::vector<double>& shares);

// In proportion to each card's speed on this model. They are coarse, and equal if the cards nearly are, so that the
// noise of timing seldom changes the split: a saved conversation's state is restored only on the same one.
std::vector<double> shares_by_speed(const Workload& work, const std::vector<Device>& cards);

// All but `mailed_tokens`. `stages` is how many have layers.
Thresholds thresholds_for(const Workload& work, const std::vector<Device>& cards, int stages);

// About the step in which the CPU takes as long to run experts as the card takes to fetch them.
int most_mailed_tokens(const Workload& work, const Device& card, double cpu_multiply_adds_per_second);

}  // namespace kerf
