// The gated delta net: linear attention over a recurrent state, after a short causal convolution.
#pragma once

#include "models/module.h"

namespace kerf {

struct DeltaNet {
    DeltaShape shape;
    Projection qkv_proj, z_proj, b_proj, a_proj, out_proj;
    ConstantPtr taps;  // [rows of qkv_proj, length]
    Norm norm;         // of each value head

    static DeltaNet read(const Module& module);

    Tensor operator()(Tensor x) const;
};

}  // namespace kerf
