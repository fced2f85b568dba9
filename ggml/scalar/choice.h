// Choosing from one row of logits: experts, or the next token.
#pragma once

#include <span>

#include "ggml/graph/step.h"

namespace kerf::scalar {

// op::Route. A NaN logit counts as the largest, so that it reaches the result instead of hiding.
void route(std::span<const float> logits, bool renormalize, std::span<float> ids, std::span<float> weights);

// One draw of op::Sample, for the token at `position`. `history` has an entry per logit.
int sample(std::span<const float> logits, const Sampling& sampling, int position, const uint16_t* history,
           const DrawSteering& steering);

}  // namespace kerf::scalar
