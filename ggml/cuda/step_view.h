// The step in device memory. It is written before the step's first kernel, so kernels may read it before they wait.
#pragma once

#include "ggml/graph/step.h"

namespace kerf::cuda {

struct alignas(16) StepHeader {
    int tokens;  // less the padding
};

// A token that only pads the step has id 0 and this slot. Its rows are computed and never used.
constexpr int kNoSlot = -1;
constexpr int kNoDraft = -1;

struct TokenInfo {
    int id;
    int16_t slot;
    int16_t draft;  // its number among the step's drafts, or kNoDraft
    int position;
    int later;     // how many tokens follow it in its run
    int pages;     // where its run's page table begins in StepView::pages
    int place[3];  // its Position, for RoPE
};

// A run that only pads the step has no tokens, and begins where the last real one ends.
struct RunInfo {
    int slot, start, length, first_token;
    int drafts, first_draft;
    int draws, first_draw;
    int ahead, follows;
    bool steered;  // it is drawn by a second launch of the sampler, once the host has made its masks
    Sampling sampling;
};

// An output that is sampled from. One that only pads the step has kNoRun.
constexpr int kNoRun = -1;

struct DrawInfo {
    int run, output, token;
    int expiring;
};

struct StepView {
    const StepHeader* header;
    const RunInfo* runs;
    const TokenInfo* tokens;
    const int* outputs;  // the token of each output row
    const DrawInfo* draws;
    const int* pages;
};

}  // namespace kerf::cuda
