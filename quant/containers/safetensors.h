// The header of a safetensors file. Nothing here needs more of the file than its first bytes and its size.
#pragma once

#include "quant/tensor.h"

namespace kerf {

// How many bytes the header takes, from the first 8 of them. `source` names the file in errors.
uint64_t safetensors_header_size(std::span<const uint8_t> start, uint64_t file_size, std::string_view source);

// The tensors, in file order, checked to tile the data exactly. `start` holds at least the header.
std::vector<TensorInfo> parse_safetensors_header(std::span<const uint8_t> start, uint64_t file_size,
                                                 std::string_view source);

}  // namespace kerf
