#include "ggml/cuda/step_buffer.h"

#include <algorithm>
#include <utility>

#include "base/numeric.h"

namespace kerf::cuda {

StepBuffer::StepBuffer(const StepShape& shape, std::span<const AttentionGeometry> attention)
    : shape_(shape), attention_(attention) {
    uint64_t size = sizeof(StepHeader);
    const auto add = [&](uint64_t bytes) { return std::exchange(size, size + round_up<uint64_t>(bytes, 16)); };
    runs_ = add(shape.runs * sizeof(RunInfo));
    tokens_ = add(shape.tokens * sizeof(TokenInfo));
    outputs_ = add(shape.outputs * sizeof(int));
    for (const AttentionGeometry& geometry : attention)
        schedules_.push_back(add(geometry.is_scheduled(shape) ? geometry.schedule_bytes(shape) : 0));
    pages_ = size;
}

uint64_t StepBuffer::largest(const Capacity& capacity, std::span<const AttentionGeometry> attention) {
    return StepBuffer(StepShape::mixed(capacity.tokens, capacity), attention).pages_ +
           sizeof(int) * capacity.slots * ceil_div(capacity.context, kPageTokens);
}

StepView StepBuffer::view(const uint8_t* buffer) const {
    return {.header = reinterpret_cast<const StepHeader*>(buffer),
            .runs = reinterpret_cast<const RunInfo*>(buffer + runs_),
            .tokens = reinterpret_cast<const TokenInfo*>(buffer + tokens_),
            .outputs = reinterpret_cast<const int*>(buffer + outputs_),
            .pages = reinterpret_cast<const int*>(buffer + pages_)};
}

const AttentionSchedule* StepBuffer::schedule(const uint8_t* buffer, const AttentionGeometry& geometry) const {
    const auto index = std::ranges::find(attention_, geometry) - attention_.begin();
    return reinterpret_cast<const AttentionSchedule*>(buffer + schedules_.at(index));
}

uint64_t StepBuffer::write(const Step& step, uint8_t* buffer) const {
    const std::span runs(reinterpret_cast<RunInfo*>(buffer + runs_), shape_.runs);
    const std::span tokens(reinterpret_cast<TokenInfo*>(buffer + tokens_), shape_.tokens);
    const std::span outputs(reinterpret_cast<int*>(buffer + outputs_), shape_.outputs);
    auto* const pages = reinterpret_cast<int*>(buffer + pages_);
    int index = 0, token = 0, output = 0, page = 0;
    for (const Run& run : step.runs) {
        runs[index++] = {.slot = run.slot,
                         .start = run.start,
                         .length = run.length,
                         .first_token = token,
                         .output = run.outputs ? output + run.outputs - 1 : -1,
                         .steered = run.is_steered(),
                         .sampling = run.sampling};
        for (int i = 0; i < run.length; ++i, ++token) {
            const auto [time, down, across] = step.position(token, run.start + i);
            tokens[token] = {.id = step.tokens[token],
                             .slot = run.slot,
                             .position = run.start + i,
                             .later = run.length - 1 - i,
                             .pages = page,
                             .place = {time, down, across}};
            if (i >= run.length - run.outputs) outputs[output++] = token;
        }
        const int used = ceil_div(run.start + run.length, kPageTokens);
        std::copy_n(run.pages.begin(), used, pages + page);
        page += used;
    }
    *reinterpret_cast<StepHeader*>(buffer) = {token};
    std::ranges::fill(runs.subspan(index), RunInfo{.first_token = token, .output = -1});
    std::ranges::fill(tokens.subspan(token), TokenInfo{.slot = kNoSlot});
    std::ranges::fill(outputs.subspan(output), 0);
    for (size_t i = 0; i < attention_.size(); ++i)
        if (attention_[i].is_scheduled(shape_))
            write_schedule(attention_[i], shape_, step.runs,
                           reinterpret_cast<AttentionSchedule*>(buffer + schedules_[i]));
    return pages_ + page * sizeof(int);
}

}  // namespace kerf::cuda
