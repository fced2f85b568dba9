// The host's side of the history that penalties and suppression keep on the device (see Sampling in step.h).
#pragma once

#include <span>
#include <vector>

#include "ggml/graph/step.h"

namespace kerf {

// The history of a slot that holds `tokens`, of which the last `drawn` are its reply so far.
std::vector<uint16_t> sampling_history(std::span<const int> tokens, size_t drawn, const Sampling& sampling,
                                       std::span<const int> suppressed, int vocabulary);

// The id that the draw after `tokens` pushes out of the repeat window, or -1.
int expiring_token(std::span<const int> tokens, const Sampling& sampling);

}  // namespace kerf
