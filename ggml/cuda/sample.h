// Drawing tokens (sample.cu).
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/step_view.h"

namespace kerf::cuda {

constexpr int kSampleChunk = 256;

struct ChunkBest {
    float logit;
    int id;  // kNonFiniteLogits if the chunk holds one
};

struct SampleArgs {
    const float* logits;
    int vocabulary;
    const RunInfo* runs;
    uint16_t* history;  // [slots, vocabulary]
    float* adjusted;    // scratch [runs, vocabulary]
    ChunkBest* chunks;  // scratch [runs, chunks]
    float* out;

    // [outputs]. With it only the steered runs are drawn, and without it only the others.
    const DrawSteering* steering;
};

void launch_sample(const Stream& stream, const SampleArgs& args, int run_count);

}  // namespace kerf::cuda
