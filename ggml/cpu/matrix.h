// Packing weights into the layout of layout.h, and back.
#pragma once

#include "ggml/cpu/layout.h"
#include "ggml/weights/weight.h"

namespace kerf::cpu {

// The layout of a matrix, without its data.
Matrix describe_matrix(const WeightType& type, int rows, int cols);

// Packs `rows` into zero-filled strips from `strips` on. Columns that `order` marks as filler become finite.
void pack(const Matrix& matrix, const WeightRows& rows, std::span<const int> order, uint8_t* strips);

// Resets `out` to one row of `cols` columns, as it was packed.
void unpack_row(const Matrix& matrix, int row, int cols, WeightRows& out);

}  // namespace kerf::cpu
