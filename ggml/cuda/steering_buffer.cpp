#include "ggml/cuda/steering_buffer.h"

#include <algorithm>

namespace kerf::cuda {

uint64_t steering_bytes(const Capacity& capacity, int vocabulary) {
    if (vocabulary == 0) return 0;
    const uint64_t runs = std::min(capacity.slots, capacity.outputs);
    return sizeof(DrawSteering) * capacity.outputs + runs * sizeof(TokenBias) * kMostBiases +
           (runs + capacity.drafts) * sizeof(uint32_t) * mask_words(vocabulary);
}

uint64_t write_steering(const Step& step, int vocabulary, uint8_t* buffer, const uint8_t* on_card) {
    const size_t words = mask_words(vocabulary);
    uint64_t size = sizeof(DrawSteering) * step.outputs();
    int outputs_end = 0, tokens_end = 0;
    for (const Run& run : step.runs) {
        outputs_end += run.outputs;
        tokens_end += run.length;
        if (!run.is_steered()) continue;
        const auto& [biases, masks] = run.steering;
        const std::span rows(reinterpret_cast<DrawSteering*>(buffer) + outputs_end - run.draws(), run.draws());
        std::ranges::fill(rows, DrawSteering{.biases = reinterpret_cast<const TokenBias*>(on_card + size),
                                             .bias_count = static_cast<int>(biases.size())});
        std::ranges::copy(biases, reinterpret_cast<TokenBias*>(buffer + size));
        size += biases.size_bytes();
        if (!masks) continue;
        masks->fill(std::span(step.tokens).first(tokens_end).last(run.drafts),
                    {reinterpret_cast<uint32_t*>(buffer + size), words * rows.size()});
        for (DrawSteering& row : rows) {
            row.mask = reinterpret_cast<const uint32_t*>(on_card + size);
            size += words * sizeof(uint32_t);
        }
    }
    return size;
}

}  // namespace kerf::cuda
