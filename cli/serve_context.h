// The context that a server takes when --ctx is not given.
#pragma once

#include "cli/loading.h"

namespace kerf::cli {

// Doubles the default context, up to the model's limit, for as long as there is memory to spare.
void grow_context(Loader& loader);

}  // namespace kerf::cli
