// op::BeginDraft and op::EndDraft (draft_pass.cu). Their kernels rewrite the draft pass's step on the card, so that the
// host can queue every pass of a round before the first token is known. Other kernels read a step before they wait for
// their inputs, so the launch that follows one of these must not overlap it.
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/step_view.h"

namespace kerf::cuda {

struct DraftArgs {
    RunInfo* runs;  // of the draft pass. `start` stays the position of the first pass's token
    TokenInfo* tokens;
    int count;  // of runs
    const float* hidden;
    float* carried;  // [count, width]
    int width;       // 0 for a block
};

// `hidden` has a row for each token of the trunk's step, and `sampled` one for each of its outputs.
void launch_begin_draft(const Stream& stream, const DraftArgs& args, const StepView& trunk, const float* sampled);

// `drawn` is [count], and `out` [count, kMostAhead].
void launch_end_draft(const Stream& stream, const DraftArgs& args, const float* drawn, float* out);

}  // namespace kerf::cuda
