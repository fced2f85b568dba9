#include "ggml/cuda/step_buffer.h"

#include <algorithm>

#include "base/numeric.h"

namespace kerf::cuda {

uint64_t StepBuffer::largest(const Capacity& capacity) {
    return StepBuffer(capacity.slots, capacity.tokens, capacity.outputs).pages_ +
           sizeof(int) * capacity.slots * ceil_div(capacity.context, kPageTokens);
}

StepView StepBuffer::view(const uint8_t* image) const {
    return {reinterpret_cast<const RunInfo*>(image), reinterpret_cast<const TokenInfo*>(image + tokens_),
            reinterpret_cast<const int*>(image + outputs_), reinterpret_cast<const int*>(image + pages_)};
}

uint64_t StepBuffer::write(const Step& step, uint8_t* image) const {
    auto* runs = reinterpret_cast<RunInfo*>(image);
    auto* tokens = reinterpret_cast<TokenInfo*>(image + tokens_);
    auto *outputs = reinterpret_cast<int*>(image + outputs_), *pages = reinterpret_cast<int*>(image + pages_);
    int token = 0, output = 0, page = 0;
    for (const Run& run : step.runs) {
        *runs++ = {run.slot, run.start, run.length, token, run.outputs ? output + run.outputs - 1 : -1, run.sampling};
        for (int i = 0; i < run.length; ++i, ++token) {
            const auto [time, down, across] = step.position(token, run.start + i);
            tokens[token] = {step.tokens[token], run.slot, run.start + i, page, {time, down, across}};
            if (i >= run.length - run.outputs) outputs[output++] = token;
        }
        const int used = ceil_div(run.start + run.length, kPageTokens);
        std::copy_n(run.pages.begin(), used, pages + page);
        page += used;
    }
    return pages_ + page * sizeof(int);
}

}  // namespace kerf::cuda
