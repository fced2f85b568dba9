// Drawing tokens (sample.cu).
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/step_shape.h"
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
    StepView step;
    uint16_t* history;  // [slots, history_width]
    int history_width;
    float* adjusted;    // scratch [draws, vocabulary]
    ChunkBest* chunks;  // scratch [draws, chunks]
    float* out;

    // [outputs]. With it only the steered runs are drawn, and without it only the others.
    const DrawSteering* steering;
    bool records;  // whether the history counts the draws
};

void launch_sample(const Stream& stream, const SampleArgs& args, const StepShape& shape);

}  // namespace kerf::cuda
