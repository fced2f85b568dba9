// A step as the bytes that the kernels read.
#pragma once

#include "ggml/cuda/step_view.h"

namespace kerf::cuda {

// Where each part lies depends on the counts of runs, tokens and outputs alone. Page tables come last, so a captured
// graph stays valid as its sequences grow.
class StepBuffer {
public:
    explicit StepBuffer(const Step& step) : StepBuffer(step.runs.size(), step.tokens.size(), step.outputs()) {}

    static uint64_t largest(const Capacity& capacity);

    StepView view(const uint8_t* image) const;

    // Returns the bytes used.
    uint64_t write(const Step& step, uint8_t* image) const;

private:
    StepBuffer(size_t runs, size_t tokens, size_t outputs)
        : tokens_(runs * sizeof(RunInfo)),
          outputs_(tokens_ + tokens * sizeof(TokenInfo)),
          pages_(outputs_ + outputs * sizeof(int)) {}

    uint64_t tokens_, outputs_, pages_;
};

}  // namespace kerf::cuda
