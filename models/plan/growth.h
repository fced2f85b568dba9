// A longer context than the default, for a server whose user has named none.
#pragma once

#include "models/plan/plan.h"

namespace kerf {

// Doubles the default context, up to the model's limit, for as long as a plan gives up nothing for it. 0 if the first
// doubling already would.
int grown_context(const Model& model, const PlanOptions& options, const CardFinder& cards, const Compiler& compiler);

}  // namespace kerf
