// Opening a model for a plan, which needs none of its weights.
#pragma once

#include "quant/checkpoint.h"
#include "runtime/hub/hub_settings.h"

namespace kerf {

// A path, or a model that is whole in the cache, is opened as usual. Of any other, the config and the headers are
// fetched from the hub, and the checkpoint has no data. The cache is left as it was.
std::unique_ptr<Checkpoint> open_for_planning(const std::string& model, const HubSettings& settings);

}  // namespace kerf
