// DFlash and DFlash2: a few Qwen3 layers that guess a block of tokens in one pass, from the residuals of the model.
#pragma once

#include <map>

#include "models/blocks/draft_head.h"

namespace kerf {

// Each layer caches keys and values of context = hidden_norm(fc [the residual after each tapped layer]). The pass takes
// the last token and some mask tokens, which attend to that cache and to one another. A mask token's logits are for
// the token at its own position.
struct BlockDrafter {
    // DFlash2 convolves a block's input and its result along the tokens, with taps that depend on that input.
    struct Convolution {
        ConstantPtr base;
        Projection gates;
    };

    template <class Block>
    struct Sublayer {
        Norm norm;
        Block block;
        std::optional<Convolution> convolution;
    };

    struct Layer {
        Sublayer<Attention> attention;
        Sublayer<GatedMlp> mlp;
    };

    WeightPtr embedding;  // the model's, as is `head`, unless the drafter has its own
    float embedding_scale = 1;
    int mask_token = 0, block_size = 0;
    std::map<int, Projection> taps;  // by the model's layer: its part of fc
    Norm hidden_norm;
    std::vector<Layer> layers;
    Norm norm;
    Projection head;

    // DFlash2 chooses among each output's best logits by how well they follow the choice before.
    std::optional<Selector> selector;
    Projection selector_queries;
    float logit_scale = 1, logit_cap = 0;

    static bool exists(const Module& drafter) { return drafter["hidden_norm"].exists() && drafter["fc"].exists(); }
    static BlockDrafter read(const Module& drafter, const Decoder& model);

    // Adds the residual after that layer of the model to `features`, which begins empty, if it is one of those tapped.
    void tap(int layer, Tensor x, Tensor& features) const;

    // Its part in every step: each layer's keys and values of the step's tokens.
    std::vector<StateId> remember(Tensor features) const;

    // The draft pass.
    Guesses guess(Tensor sampled, const std::vector<StateId>& caches) const;
};

}  // namespace kerf
