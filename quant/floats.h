// Tensors of F32, F16 or BF16, which both containers store alike.
#pragma once

#include "ggml/weight.h"
#include "quant/tensor.h"

namespace kerf {

bool holds_floats(const StoredTensor& tensor);

// Matrix `index` of those in `tensor`, each stored as [rows, inputs], or as [inputs, rows] if `transposed`.
WeightPtr float_matrix(std::string name, const StoredTensor& tensor, int index, int rows, int inputs, bool transposed);

// The whole of `tensor`, which must have this shape.
ConstantPtr float_constant(const StoredTensor& tensor, const TensorShape& shape);

}  // namespace kerf
