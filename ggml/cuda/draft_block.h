// op::BlockConv, op::Candidates and op::EndBlock (draft_block.cu). The arguments are as in those ops.
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/step_view.h"

namespace kerf::cuda {

struct BlockConvArgs {
    const float *x, *gates, *base;
    const TokenInfo* tokens;
    int channels, taps, group, side;
    float* out;
};

struct CandidatesArgs {
    const float* logits;
    int vocabulary, count;
    StepView step;
    float *ids, *scores;
};

struct EndBlockArgs {
    const float *ids, *scores, *queries, *anchors, *predecessors, *successors;
    int count, rank;  // the rank is 0 without a selector
    const RunInfo* runs;
    float* out;
};

void launch_block_conv(const Stream& stream, const BlockConvArgs& args, int tokens);
void launch_candidates(const Stream& stream, const CandidatesArgs& args, int outputs);
void launch_end_block(const Stream& stream, const EndBlockArgs& args, int runs);

}  // namespace kerf::cuda
