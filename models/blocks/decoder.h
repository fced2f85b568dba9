// The skeleton of every architecture: an embedding, pre-norm residual layers, a norm and the output head.
#pragma once

#include "models/blocks/attention.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/feed_forward.h"

namespace kerf {

using Mixer = std::variant<Attention, DeltaNet>;

// A rank of a tensor split lacks the blocks of which it has no share.
struct Layer {
    Norm mixer_norm;
    std::optional<Mixer> mixer;
    Norm feed_forward_norm;
    std::optional<FeedForward> feed_forward;

    Tensor operator()(Tensor x, const Rank& rank) const;
};

// A whole model, or one device's part of it (models/split), which may lack the embedding or the head.
struct Decoder {
    int width = 0, vocabulary = 0;
    WeightPtr embedding;
    std::vector<Layer> layers;
    Norm norm;
    Projection head;  // its weight is `embedding` if they are tied

    Rank rank;                   // set in a tensor split, as are the next two
    int first_embedded = 0;      // the token of the embedding's first row
    std::vector<int> head_rows;  // of each rank

    // An architecture is its kind of norm, and the two blocks that it reads from the module of each layer.
    template <class Block>
    using Reader = std::function<Block(const Module& layer, int index)>;
    static Decoder read(const Module& model, Gain gain, const Reader<Mixer>& mixer,
                        const Reader<FeedForward>& feed_forward);

    Tensor embed_tokens(Graph& graph) const;  // [tokens, width]
    Tensor apply_layers(Tensor x) const;
    Tensor logits(Tensor x) const;  // [outputs, vocabulary]; of the ranks, only the first gets them

    Tensor operator()(Graph& graph) const { return logits(apply_layers(embed_tokens(graph))); }
};

}  // namespace kerf
