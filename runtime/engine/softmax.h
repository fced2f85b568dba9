// The softmax's normalizer, on the host.
#pragma once

#include <span>

namespace kerf {

// The log of the sum of exp(logit), within 1e-6. There is at least one logit, and all are finite.
double log_sum_exp(std::span<const float> logits);

}  // namespace kerf
