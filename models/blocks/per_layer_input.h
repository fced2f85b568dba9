// Per-layer embeddings: beside its embedding, a token has a short input of its own for every layer.
#pragma once

#include "models/module.h"

namespace kerf {

// (norm(projection(embedded) / sqrt(width)) + table[token] * sqrt(size)) / sqrt(2), where `size` is one layer's part.
// The table is as large as the rest of the model and a token reads one row, so it stays in its file.
struct PerLayerEmbedding {
    WeightPtr table;                     // [vocabulary, layers * size]
    std::vector<LowRank> table_updates;  // as Decoder::embedding_updates
    Projection projection;
    Norm norm;          // over each layer's part; the constant factors are folded into this
    ConstantPtr scale;  // and this

    static PerLayerEmbedding read(const Module& model, int size);

    Tensor operator()(Tensor embedded) const;  // [tokens, layers * size]
};

// What a layer adds to the residual: norm(projection(gelu(gate(x)) * its part of the inputs)). It is so small that each
// rank of a tensor split has all of it, which spares them an exchange.
struct PerLayerInput {
    int first = 0;  // the first column of its part
    Projection gate, projection;
    Norm norm;

    static PerLayerInput read(const Module& layer, int index, int size);

    Tensor operator()(Tensor x, Tensor inputs) const;
};

}  // namespace kerf
