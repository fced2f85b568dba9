// The two layouts of `qweight`, `qzeros` and `scales`. AutoRound writes either.
#pragma once

#include "base/json.h"
#include "quant/formats/scaled_matrix.h"

namespace kerf {

struct IntegerScheme {
    int bits = 4;
    int group_size = -1;
    bool symmetric = false;
    bool act_order = false;

    // This scheme with whichever of `bits`, `group_size` and `sym` are among `settings`.
    IntegerScheme overridden(const Json& settings) const;

    // `bits` is required. Without `sym` the stored zero points are used, which is right for symmetric files too.
    static IntegerScheme read(const Json& settings);
};

// What GPTQ's `qzeros` hold: version 1 of the format stores each zero point less one.
enum class StoredZeros : uint8_t { minus_one, exact };

WeightPtr gptq_weight(TensorTable& tensors, const LinearModule& module, const IntegerScheme& scheme,
                      StoredZeros stored);
WeightPtr awq_weight(TensorTable& tensors, const LinearModule& module, const IntegerScheme& scheme);

// Completes a matrix of either layout, of which `matrix` has the module, grouping and codes. `read_zeros` reads
// `zeros`.
WeightPtr qweight_matrix(TensorTable& tensors, ScaledMatrix matrix, const IntegerScheme& scheme,
                         const StoredTensor& zeros, ByteRows read_zeros);

}  // namespace kerf
