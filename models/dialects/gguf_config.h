// A GGUF's metadata as the config that it was converted from.
#pragma once

#include "models/config.h"
#include "quant/checkpoint.h"

namespace kerf {

// What the converter leaves out (biases, tying, the vocabulary) is read off the tensors.
Config gguf_config(const Checkpoint& checkpoint);

// transformers' name for a `general.architecture`. Empty for one that kerf does not run.
std::string model_type_of_gguf(std::string_view architecture);

// The keys of the file's architecture that `gguf_config` neither reads nor knows to be of no account.
std::vector<std::string> unknown_gguf_keys(const Checkpoint& checkpoint);

}  // namespace kerf
