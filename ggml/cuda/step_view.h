// The step in device memory. It is written before the step's first kernel, so kernels may read it before they wait.
#pragma once

#include "ggml/graph/step.h"

namespace kerf::cuda {

struct TokenInfo {
    int id, slot, position;
    int pages;     // where its run's page table begins in StepView::pages
    int place[3];  // its Position, for RoPE
};

struct RunInfo {
    int slot, start, length, first_token;
    int output;  // the row of its last output, or -1
    Sampling sampling;
};

struct StepView {
    const RunInfo* runs;
    const TokenInfo* tokens;
    const int* outputs;  // the token of each output row
    const int* pages;
};

}  // namespace kerf::cuda
