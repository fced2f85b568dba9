// The gated delta net: linear attention over a recurrent state, after a short causal convolution.
#pragma once

#include "models/module.h"

namespace kerf {

struct DeltaNet {
    DeltaShape shape;
    Projection qkv_proj, z_proj, b_proj, a_proj, out_proj;
    ConstantPtr taps;  // [rows of qkv_proj, length]
    Norm norm;         // of each value head
    Gating gating;     // of the heads, by z

    // Qwen3-Next has one matrix that holds, for each key head: its query, its key, its values and their z. Another
    // holds the b of its value heads, then their a.
    struct FusedRows {
        std::vector<RowRange> qkv, z, b, a;
    };
    static FusedRows fused_rows(const DeltaShape& shape);

    static DeltaNet read(const Module& module);

    Tensor operator()(Tensor x) const;
};

}  // namespace kerf
