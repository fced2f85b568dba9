// Files of their own in which publishers ship a model's MTP head.
#pragma once

#include <set>

#include "quant/checkpoint.h"

namespace kerf {

// As llama.cpp's converter names it; as quantizers name one that they leave out of the index.
bool is_gguf_draft_head_name(const std::string& name);
bool is_safetensors_draft_head_name(const std::string& name);

// Those that lie with the checkpoint's files. They may be another model's.
std::set<std::filesystem::path> sidecars_beside(const Checkpoint& checkpoint);

}  // namespace kerf
