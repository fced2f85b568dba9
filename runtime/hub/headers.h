// Fetching a model for a plan, which needs none of its weights.
#pragma once

#include <functional>
#include <memory>

#include "quant/checkpoint.h"
#include "runtime/hub/hub_settings.h"
#include "runtime/hub/model_name.h"

namespace kerf {

using FileOpener = std::function<void(const std::filesystem::path& path, Checkpoint::Contents contents)>;

// Fetches the configs and the headers to a temporary folder, and calls `open` with the model's path there. The folder
// lasts as long as the result. The cache is left as it was.
std::shared_ptr<const void> with_headers(const ModelName& name, const HubSettings& settings, const FileOpener& open);

}  // namespace kerf
