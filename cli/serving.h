// Opening a model for the server, as the flags of `kerf serve` say.
#pragma once

#include "cli/replying.h"
#include "server/registry/registry.h"

namespace kerf::cli {

// Prints the warnings. `registry_log` is what RegistryOptions::open is given. `defaults` outlives the result.
server::Resident open_for_serving(const server::Offer& offer, const LoadOptions& options,
                                  const GenerationFlags& defaults, const LoadLog& registry_log, bool shows_progress);

}  // namespace kerf::cli
