// The part of `kerf check` that runs a model.
#pragma once

#include "cli/check_machine.h"
#include "cli/loading.h"

namespace kerf::cli {

// Scores and continues a built-in text. If cards run the model, it is then loaded again on the CPU, to compare.
Findings check_model(Loader& loader);

}  // namespace kerf::cli
