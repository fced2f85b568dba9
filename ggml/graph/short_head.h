// The short head: the first kCommonTokens rows of the output head, which are all that most passes of an MTP head read.
#pragma once

#include "ggml/graph/graph.h"

namespace kerf {

// The product that makes a draft pass's logits, or null if there is none or it cannot stop after those rows.
const op::Linear::Part* shortenable_head(const Graph& graph);

// The short head in six bits, for a card to draft with: the text does not depend on it. Null where it would spare too
// little to be worth its memory. Four bits would lose about as many accepted drafts as they save time.
WeightPtr copy_of_short_head(const Graph& graph);

}  // namespace kerf
