// Tensors of F32, F16 or BF16, which both containers store alike.
#pragma once

#include "quant/decoding.h"

namespace kerf {

bool holds_floats(const StoredTensor& tensor);

// `tensor` is stored as [rows, inputs], or as [inputs, rows] if `transposed`.
WeightPtr float_matrix(const LinearModule& module, const StoredTensor& tensor, bool transposed = false);

// The whole of `tensor`, which must have this shape.
ConstantPtr float_constant(const StoredTensor& tensor, const TensorShape& shape);

}  // namespace kerf
