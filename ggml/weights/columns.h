// Cutting a weight along its inputs, which unlike its rows may share scales.
#pragma once

#include "ggml/weights/weight.h"

namespace kerf {

// The matrix that multiplies only the given inputs of `weight`, one range after another. Every number stays as stored.
//
// Where a cut falls inside a group, both sides keep its scale, in groups as much smaller as they must be. Where no size
// of group suits, as with act-order, what is left of each group is filled up and the result is `reordered`. Two-level
// types keep whole blocks, in which the other inputs become filler.
WeightPtr select_columns(std::string name, WeightPtr weight, std::vector<RowRange> inputs);

// The columns that sets of so many `members` take if each starts a group. The last needs no filler.
int64_t filled_columns(const std::vector<int>& members, int group);

}  // namespace kerf
