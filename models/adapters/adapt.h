// Applying an adapter to a model that has been read from any container, in any format.
#pragma once

#include "models/blocks/decoder.h"
#include "models/model.h"

namespace kerf {

// Gives each projection that the adapter targets an update, which the graph computes beside it, so the base's weights
// stay as stored. A target that cannot be adapted is an error that names its tensor.
//
// Returns why the model can take no images now, or "" if that has not changed.
std::string adapt(Decoder& decoder, const std::string& architecture, const ScaledAdapter& adapter);

}  // namespace kerf
