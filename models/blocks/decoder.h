// The skeleton of every architecture: an embedding, residual layers, a norm and the output head.
#pragma once

#include <map>

#include "models/blocks/attention.h"
#include "models/blocks/delta_net.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/ngrams.h"
#include "models/blocks/per_layer_input.h"
#include "models/blocks/streams.h"

namespace kerf {

using Mixer = std::variant<Attention, DeltaNet>;

// after(block(before(x))). Either norm may be empty. A rank of a tensor split lacks the blocks of which it has no
// share.
template <class Block>
struct Branch {
    Norm before;
    std::optional<Block> block;
    Norm after;
    StreamMixer streams;  // if the residual has several, this reads and writes them
};

// What a layer may take from those before it, besides the residual. The keys are layers' numbers in the whole model.
struct Carried {
    Tensor per_layer_inputs;
    std::map<int, Tensor> residuals;  // as each layer got it
    std::map<int, KeysValues> keys_values;
};

// x += mixer(x);  x += joint_norm(the sum of the feed-forward branches of x);  x += own_input(x);  x *= scale
struct Layer {
    Branch<Mixer> mixer;
    std::vector<Branch<FeedForward>> feed_forward;  // at least one; at most one is a mixture
    Norm joint_norm;                                // may be empty
    ConstantPtr scale;                              // one number, or null
    std::optional<PerLayerInput> own_input;
    std::optional<NgramEmbedding> ngrams;  // they join x first

    Tensor operator()(Tensor x, const Rank& rank, Carried& carried) const;
};

// A whole model, or one device's part of it (models/split), which may lack the embedding or the head.
struct Decoder {
    int width = 0, vocabulary = 0;
    WeightPtr embedding;
    std::vector<LowRank> embedding_updates;  // each `a` is a table, with a row for each of the embedding's
    std::optional<PerLayerEmbedding> per_layer_embedding;  // it goes with the embedding
    std::vector<Layer> layers;
    Norm norm;
    StreamMixer streams;  // in the norm's place, if the residual has several: each starts as the embedding
    Projection head;      // its weight is `embedding` if they are tied
    float embedding_scale = 1;
    float logit_cap = 0;        // if set, logits = logit_cap * tanh(logits / logit_cap)
    bool gives_states = false;  // `logits` then stops before the head, which is not loaded
    int first_layer = 0;        // the number of layers[0] in the whole model

    // The mixers of earlier stages whose keys and values its layers share, by their layers' numbers. It computes those
    // again from the residuals that the mixers got, into caches of its own.
    std::map<int, Branch<Mixer>> borrowed;

    Rank rank;                   // set in a tensor split, as are the next two
    int first_embedded = 0;      // the token of the embedding's first row
    std::vector<int> head_rows;  // of each rank

    // An architecture is its kind of final norm, if any, and what it reads from the module of each layer: all of the
    // layer, or, if that is like Llama's, its two blocks.
    template <class Block>
    using Reader = std::function<Block(const Module& layer, int index)>;
    static Decoder read(const Module& model, std::optional<Gain> gain, bool tied_by_default,
                        const Reader<Layer>& layer);
    static Decoder read(const Module& model, Gain gain, const Reader<Mixer>& mixer,
                        const Reader<FeedForward>& feed_forward, bool tied_by_default = false);

    // What every device's part starts from: no embedding, layers or head.
    Decoder frame() const;

    int residual_width() const { return streams ? streams.streams * width : width; }

    using Tap = std::function<void(int layer, Tensor result)>;
    Tensor embed_tokens(Graph& graph, Carried& carried) const;  // [tokens, residual_width()]
    Tensor apply_layers(Tensor x, Carried& carried, const Tap& tap = {}) const;
    Tensor logits(Tensor x) const;  // [outputs, vocabulary]; of the ranks, only the first gets them

    Tensor operator()(Graph& graph) const;
};

}  // namespace kerf
