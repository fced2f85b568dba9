// Embeddings of a token's latest n-grams, which join each stream of the residual as far as they match it.
#pragma once

#include "models/module.h"

namespace kerf {

struct NgramEmbedding {
    std::shared_ptr<const NgramTable> table;
    Projection key_proj, value_proj;
    Norm query_norm, key_norm, convolution_norm;
    ConstantPtr taps;  // [streams * width, length], with zeros for the tokens that the dilation skips

    static NgramEmbedding read(const Module& module, int streams);

    // The new residual.
    Tensor operator()(Tensor x) const;
};

}  // namespace kerf
