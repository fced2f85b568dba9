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
    draws_ = add(shape.draws() * sizeof(DrawInfo));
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
            .draws = reinterpret_cast<const DrawInfo*>(buffer + draws_),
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
    const std::span draws(reinterpret_cast<DrawInfo*>(buffer + draws_), shape_.draws());
    auto* const pages = reinterpret_cast<int*>(buffer + pages_);
    int index = 0, token = 0, output = 0, draft = 0, draw = 0, page = 0;
    for (const Run& run : step.runs) {
        runs[index] = {.slot = run.slot,
                       .start = run.start,
                       .length = run.length,
                       .first_token = token,
                       .drafts = run.drafts,
                       .first_draft = draft,
                       .draws = run.draws(),
                       .first_draw = draw,
                       .ahead = run.ahead,
                       .follows = run.follows,
                       .steered = run.is_steered(),
                       .sampling = run.sampling};
        for (int i = 0; i < run.length; ++i, ++token) {
            const auto [time, down, across] = step.position(token, run.start + i);
            tokens[token] = {.id = step.tokens[token],
                             .slot = static_cast<int16_t>(run.slot),
                             .draft = static_cast<int16_t>(i < run.certain() ? kNoDraft : draft++),
                             .position = run.start + i,
                             .later = run.length - 1 - i,
                             .pages = page,
                             .place = {time, down, across}};
            if (const int own = i - (run.length - run.draws()); own >= 0)
                draws[draw++] = {.run = index, .output = output, .token = token, .expiring = run.expiring_at(own)};
            if (i >= run.length - run.outputs) outputs[output++] = token;
        }
        ++index;
        const int used = ceil_div(run.end(), kPageTokens);
        std::copy_n(run.pages.begin(), used, pages + page);
        page += used;
    }
    *reinterpret_cast<StepHeader*>(buffer) = {token};
    std::ranges::fill(runs.subspan(index), RunInfo{.first_token = token});
    std::ranges::fill(tokens.subspan(token), TokenInfo{.slot = kNoSlot, .draft = kNoDraft});
    std::ranges::fill(draws.subspan(draw), DrawInfo{.run = kNoRun});
    std::ranges::fill(outputs.subspan(output), 0);
    for (size_t i = 0; i < attention_.size(); ++i)
        if (attention_[i].is_scheduled(shape_))
            write_schedule(attention_[i], shape_, step.runs,
                           reinterpret_cast<AttentionSchedule*>(buffer + schedules_[i]));
    return pages_ + page * sizeof(int);
}

}  // namespace kerf::cuda
