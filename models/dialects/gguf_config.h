// A GGUF's metadata as the config that it was converted from.
#pragma once

#include "models/config.h"
#include "quant/checkpoint.h"

namespace kerf {

// What the converter leaves out (biases, tying, the vocabulary) is read off the tensors.
Config gguf_config(const Checkpoint& checkpoint);

// The keys of the file's architecture that `gguf_config` neither reads nor knows to be of no account.
std::vector<std::string> unknown_gguf_keys(const Checkpoint& checkpoint);

}  // namespace kerf
