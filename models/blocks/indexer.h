// The indexer of sparse attention: a few small heads, which choose the blocks of keys that a token attends to.
#pragma once

#include "models/module.h"

namespace kerf {

struct Indexer {
    Projection q_proj, k_proj;
    BlockScoring scoring;

    static Indexer read(const Module& module, const Rotary& rotary);

    // The blocks that each token sees. It has keys of its own, unless it is given those that `remember` has made.
    Tensor operator()(Tensor x, std::optional<StateId> keys = {}) const;

    // Only stores the keys.
    StateId remember(Tensor x) const;
};

}  // namespace kerf
