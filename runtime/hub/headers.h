// Fetching a model for a plan, which needs none of its weights.
#pragma once

#include <functional>

#include "quant/checkpoint.h"
#include "runtime/hub/hub_settings.h"
#include "runtime/hub/model_name.h"

namespace kerf {

using FileOpener = std::function<void(const std::filesystem::path& path, Checkpoint::Contents contents)>;

// Fetches the configs and the headers to a temporary folder, and calls `open` with the model's path there. What that
// opens stays mapped once the folder is gone. The cache is left as it was.
void with_headers(const ModelName& name, const HubSettings& settings, const FileOpener& open);

}  // namespace kerf
