// Cutting a long step into pieces, so that one device, or the link, can work on one while another works on the next.
#pragma once

#include "ggml/graph/step.h"

namespace kerf {

constexpr int kPieceMultiple = 64;  // of the tokens in every piece but the last

// Steps that do together, in order, what `step` does. The last has all of its runs and outputs, so its results lie
// where the whole step's would. They are `count` and about equally long, or fewer if too many tokens are outputs.
std::vector<Step> cut_step(const Step& step, int count);

// Those tokens of a step that lead up to its outputs and drafts, and that an earlier step could take.
int spare_tokens(const Step& step);

// Takes that many of them out of `rest`, as a step without outputs that is to run before it.
Step take_piece(Step& rest, int tokens);

}  // namespace kerf
