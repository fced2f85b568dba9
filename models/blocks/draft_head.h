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
struct DraftHead {
    WeightPtr embedding;  // the model's, as is `head`, unless the checkpoint has others for it
    Norm embedding_norm, hidden_norm;
    Projection from_embedding, from_hidden;  // the halves of fc
    Norm attention_norm;
    Attention attention;
    Norm feed_forward_norm;
    FeedForward feed_forward;
    Norm norm;
    Projection head;

    static bool exists(const Module& model) { return model["mtp"]["fc"].exists(); }
    static DraftHead read(const Module& model, const Attention::Options& attention,
                          const Decoder::Reader<FeedForward>& feed_forward);

    // Its part in every step: the keys and values of the step's tokens. `hidden` is h, [tokens, width].
    StateId remember(Tensor hidden) const;

    // The draft pass.
    Guesses guess(Tensor hidden, Tensor sampled, StateId cache) const;

private:
    Tensor joined(Tensor previous_hidden) const;
};

}  // namespace kerf
