// A GGUF's metadata as the config that it was converted from.
#pragma once

#include "models/config.h"
#include "quant/checkpoint.h"

namespace kerf {

// What the converter leaves out (biases, tying, the vocabulary) is read off the tensors.
Config gguf_config(const Checkpoint& checkpoint);

}  // namespace kerf
