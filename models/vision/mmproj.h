// A GGUF model keeps its vision tower in a second file, called mmproj.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "quant/checkpoint.h"

namespace kerf {

bool is_mmproj_name(std::string_view file_name);

// Of names that differ only in their precision, the one to use: F16, BF16, F32 or Q8_0, in that order. Empty if there
// are none, or if they differ in more, and so may belong to different models.
std::string preferred_mmproj(const std::vector<std::string>& names);

// Opens `named`, or if that is empty, the file beside `model` that holds a Qwen tower for a decoder of this width
// and does not name another model.
std::unique_ptr<Checkpoint> open_mmproj(const Checkpoint& model, const std::filesystem::path& named, int text_width);

}  // namespace kerf
