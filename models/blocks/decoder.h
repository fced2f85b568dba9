// The skeleton of every architecture: an embedding, pre-norm residual layers, a norm and the output head.
#pragma once

#include "models/blocks/attention.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/feed_forward.h"

namespace kerf {

using Mixer = std::variant<Attention, DeltaNet>;

struct Layer {
    Norm mixer_norm;
    Mixer mixer;
    Norm feed_forward_norm;
    FeedForward feed_forward;

    Tensor operator()(Tensor x) const;
};

struct Decoder {
    WeightPtr embedding;
    std::vector<Layer> layers;
    Norm norm;
    Projection head;  // its weight is `embedding` if they are tied

    // An architecture is its kind of norm, and the two blocks that it reads from the module of each layer.
    template <class Block>
    using Reader = std::function<Block(const Module& layer, int index)>;
    static Decoder read(const Module& model, Gain gain, const Reader<Mixer>& mixer,
                        const Reader<FeedForward>& feed_forward);

    Tensor operator()(Graph& graph) const;
};

}  // namespace kerf
