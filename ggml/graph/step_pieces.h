// Cutting a long step into pieces, so that one device, or the link, can work on one while another works on the next.
#pragma once

#include "ggml/graph/step.h"

namespace kerf {

constexpr int kPieceMultiple = 64;  // of the tokens in every piece but the last

// Steps that do together, in order, what `step` does. The last has all of its runs and outputs, so its results lie
// where the whole step's would. They are `count` and about equally long, or fewer if too many tokens are outputs.
std::vector<Step> cut_step(const Step& step, int count);

}  // namespace kerf
