// The header of a GGUF file. Nothing here needs more of the file than its first bytes and its size.
#pragma once

#include <optional>

#include "base/json.h"
#include "quant/tensor.h"

namespace kerf {

struct GgufHeader {
    Json metadata;                    // one flat object
    std::vector<TensorInfo> tensors;  // in file order, each within the file and of a type that kerf runs
};

// A GGUF does not state the length of its header: the result is empty if `start` ends before the header does, though
// the file goes on. `source` names the file in errors.
std::optional<GgufHeader> parse_gguf_header(std::span<const uint8_t> start, uint64_t file_size,
                                            std::string_view source);

}  // namespace kerf
