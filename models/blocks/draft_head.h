// The multi-token prediction (MTP) head of the Qwen hybrids: one more layer, which guesses the token after the next.
#pragma once

#include "models/blocks/decoder.h"

namespace kerf {

// What a draft pass gives.
struct Guesses {
    Tensor logits, tokens;  // of the last pass; of all, as end_draft gives them
};

// With h the model's output after its final norm, row t is
//   h' = norm(layer(fc [embedding_norm(embed(token t)); hidden_norm(h of token t - 1)]))
// and its logits are for token t + 1. A further guess takes h' for h. So a row depends on no later token, and its keys
// and values can share the model's pages. Row 0 has no h, and is never attended to.
//
// If the residual has several streams, mixers take the place of the last three norms. h is then the streams themselves,
// before the last mixer, and each of them goes through fc.
struct DraftHead {
    WeightPtr embedding;  // the model's, as is `head`, unless the checkpoint has others for it
    Norm embedding_norm, hidden_norm;
    Projection from_embedding, from_hidden;  // the halves of fc
    Norm attention_norm;
    Attention attention;
    Norm feed_forward_norm;
    FeedForward feed_forward;
    Norm norm;
    StreamMixer attention_streams, feed_forward_streams, streams;
    Projection head;

    static bool exists(const Module& model) {
        return model["mtp"]["fc"].exists() || model["mtp"]["fc_hidden"].exists();
    }
    static DraftHead read(const Module& model, const Attention::Options& attention,
                          const Decoder::Reader<FeedForward>& feed_forward);

    // All but the layer and the norm after it.
    static DraftHead read_ends(const Module& model, int streams);

    // Its part in every step: the keys and values of the step's tokens. `hidden` is h.
    std::vector<StateId> remember(Tensor hidden) const;

    // The draft pass.
    Guesses guess(Tensor hidden, Tensor sampled, std::span<const StateId> caches) const;

private:
    Tensor joined(Tensor previous_hidden) const;
};

}  // namespace kerf
