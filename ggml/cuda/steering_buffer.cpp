#include "ggml/cuda/steering_buffer.h"

#include <algorithm>

namespace kerf::cuda {

uint64_t steering_bytes(const Capacity& capacity, int vocabulary) {
    if (vocabulary == 0) return 0;
    const uint64_t runs = std::min(capacity.slots, capacity.outputs);
    return sizeof(DrawSteering) * capacity.outputs +
           runs * (sizeof(TokenBias) * kMostBiases + sizeof(uint32_t) * mask_words(vocabulary));
}

uint64_t write_steering(const Step& step, int vocabulary, uint8_t* buffer, const uint8_t* on_card) {
    auto* const rows = reinterpret_cast<DrawSteering*>(buffer);
    uint64_t size = sizeof(DrawSteering) * step.outputs();
    int row = -1;
    for (const Run& run : step.runs) {
        row += run.outputs;
        if (!run.is_steered()) continue;
        const auto& [biases, masks] = run.steering;
        rows[row] = {.biases = reinterpret_cast<const TokenBias*>(on_card + size),
                     .bias_count = static_cast<int>(biases.size())};
        std::ranges::copy(biases, reinterpret_cast<TokenBias*>(buffer + size));
        size += biases.size_bytes();
        if (!masks) continue;
        const std::span mask(reinterpret_cast<uint32_t*>(buffer + size), mask_words(vocabulary));
        masks->fill({}, mask);
        rows[row].mask = reinterpret_cast<const uint32_t*>(on_card + size);
        size += mask.size_bytes();
    }
    return size;
}

}  // namespace kerf::cuda
