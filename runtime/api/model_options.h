// From kerf_model_options to the runtime's own.
#pragma once

#include "runtime/api/shared_model.h"

namespace kerf::api {

kerf_model_options read_options(const kerf_model_options* given);

HubOptions hub_options(const kerf_model_options& options);
LoadOptions load_options(const kerf_model_options& options);
LoadLog load_log(const kerf_model_options& options);

// As kerf_model_download.
void download(const char* name, const kerf_model_options& options);

}  // namespace kerf::api
