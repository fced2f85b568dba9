// What llama.cpp's converter calls things, and what it reorders. Models and adapters go through it alike.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ggml/weights/weight.h"

namespace kerf {

// "blk.3.ffn_up" for "layers.3.mlp.up_proj". A tensor that is no module's weight or bias has a name too.
std::string gguf_name(std::string_view name);

// Whether it interleaves the halves of each query and key head, so that RoPE turns adjacent elements.
inline bool gguf_interleaves_heads(std::string_view type) { return type == "llama" || type == "smollm3"; }

// The order that undoes that, for so many rows.
std::vector<RowRange> halves_of_heads(int rows, int head_dim);

// See DeltaShape.
inline bool gguf_tiles_value_heads(std::string_view type) { return type.starts_with("qwen3_5") || type == "qwen4_exp"; }

}  // namespace kerf
