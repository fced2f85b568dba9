// GGUF's tensor types.
#pragma once

#include <optional>

#include "quant/decoding.h"

namespace kerf {

struct GgufType {
    uint32_t id;
    std::string_view name;
    int block_weights, block_bytes;
    WeightType decoded;
    void (*decode)(const uint8_t* blocks, WeightRows& out);  // null for floats
    float unit = 1;                                          // multiplies every weight, so that its fields are integers
};

// Throws Status::unsupported, naming the type and `tensor`, unless kerf runs it.
const GgufType& gguf_type(uint32_t id, std::string_view tensor);

// A matrix of a quantized type, times the one number in `factor`.
WeightPtr gguf_matrix(const LinearModule& module, const StoredTensor& tensor,
                      const std::optional<StoredTensor>& factor);

}  // namespace kerf
