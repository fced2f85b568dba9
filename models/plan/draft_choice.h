// Which of the drafters that the options offer a plan takes.
#pragma once

#include "models/plan/plan.h"

namespace kerf {

// `options.draft`, with nothing left optional. Throws if it demands an MTP head that the model lacks.
DraftOptions chosen_drafts(const Model& model, const PlanOptions& options, const CardFinder& cards,
                           const Compiler& compiler);

}  // namespace kerf
