// Experts for many tokens: each token's choices are sorted by expert, and every matrix role is then one grouped GEMM.
#pragma once

#include "ggml/cuda/pass.h"

namespace kerf::cuda {

// The whole op, once args.route has its ids and weights.
void run_grouped_experts(Pass& pass, const op::Experts& op, const ExpertArgs& args);

// The shared expert's result, in scratch.
const float* run_shared_expert(Pass& pass, const op::Experts& op, const ExpertArgs& args);

}  // namespace kerf::cuda
