// What the safetensors formats have in common: codes, a grid of scales and perhaps zero points, each in its own tensor.
// A format says where they are and how to unpack them; the choice of a WeightType is made here, once.
#pragma once

#include "quant/decoding.h"
#include "quant/formats/column_layout.h"
#include "quant/formats/packing.h"

namespace kerf {

// Unpacks rows [first, first + count) to a byte a value.
using ByteRows = std::function<void(int first, int count, uint8_t* out)>;

struct ScaledMatrix {
    enum class Kind : uint8_t { integer, e2m1, e4m3 };

    LinearModule module;
    Kind kind = Kind::integer;
    int bits = 0;  // of integers: 2 to 8
    Grouping grouping;

    StoredTensor codes;
    ByteRows read_codes;  // [rows, inputs]; integers are unsigned
    ByteRows read_zeros;  // [rows, groups]; empty if the zero point is always 2^(bits-1)

    StoredTensor scales;  // [ceil(rows / block_rows), groups], or [groups, rows] if `scales_transposed`
    int block_rows = 1;
    bool scales_transposed = false;

    std::optional<StoredTensor> global_scale;  // one number for the whole matrix
    bool global_scale_divides = false;
};

// Checks the dtype and shape of the scales. Those of the codes and zero points are the format's to check.
WeightPtr scaled_weight(ScaledMatrix matrix);

// Reads a tensor whose rows are the matrix's rows.
ByteRows packed_rows(const LinearModule& module, const StoredTensor& tensor, Packing packing);

// Matrices of E4M3 codes [rows, inputs], with a scale for each block. A side of -1 takes in the whole matrix.
WeightPtr e4m3_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales, int block_rows,
                      int block_cols);

// Likewise with one scale, or one for each row, as the shape of `scales` tells.
WeightPtr e4m3_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales);

// Matrices of E2M1 codes [rows, inputs / 2], even inputs in the low nibble. MXFP4 has an E8M0 scale for every 32;
// NVFP4 has an E4M3 scale for every 16, and a global one.
WeightPtr mxfp4_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales);
WeightPtr nvfp4_weight(const LinearModule& module, const StoredTensor& codes, const StoredTensor& scales,
                       const StoredTensor& global_scale, bool divides);

}  // namespace kerf
