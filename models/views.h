// Parts and functions of stored tensors. Like the tensors, they read nothing until they are loaded.
#pragma once

#include "ggml/graph/graph.h"

namespace kerf {

// `length` rows from `first` on, in each of `count` blocks that are `period` rows apart.
std::vector<RowRange> rows_in_each(int count, int period, int first, int length);

// The given outputs of a projection, bias included. They are named after it: "q_proj[gate]", or "q_proj" for no `part`.
Projection select_part(const Projection& whole, std::string_view part, const std::vector<RowRange>& ranges);

ConstantPtr select_values(const ConstantPtr& whole, const std::vector<RowRange>& ranges);

// The outputs of `top`, then those of `bottom`. Both have one shape and a bias; differing types are refused.
Projection concatenate(const Projection& top, const Projection& bottom);

// The rows of a constant [count, size], named "name.0", "name.1", ...
std::vector<ConstantPtr> unstack(const ConstantPtr& matrix, int count);

ConstantPtr transformed(const ConstantPtr& source, const std::function<float(float)>& function);

}  // namespace kerf
