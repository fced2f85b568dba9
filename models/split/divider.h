// Dividing one thing after another by the same shares, none of which need divide evenly.
#pragma once

#include "ggml/weights/weight.h"

namespace kerf {

// What is left over goes to those who have had least so far, so the totals are never off by more than about one unit.
// Each call gives a range for every rank, and some may be empty. `bytes` is the weight of the whole thing.
class Divider {
public:
    explicit Divider(std::vector<double> shares);

    int ranks() const { return static_cast<int>(shares_.size()); }

    // Cuts [0, size) at multiples of `unit`: among all ranks, or among those with a part of something else.
    std::vector<RowRange> divide(int size, int unit, double bytes);
    std::vector<RowRange> divide(int size, int unit, double bytes, const std::vector<RowRange>& among);

    // The same for `groups` runs of `size`, no more than there are ranks. No rank gets a part of two of them.
    std::vector<RowRange> divide_groups(int groups, int size, int unit, double bytes);

private:
    std::vector<double> shares_;  // their sum is 1
    std::vector<double> owed_;    // the bytes that each rank is short of its share
};

// Cuts [0, size) by the given weights, at whole tiles of rows where it can, and leaves no range empty.
std::vector<RowRange> divide_rows(int size, const std::vector<double>& weights);

}  // namespace kerf
