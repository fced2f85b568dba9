// The two ops of a delta-net layer that carry state from token to token.
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/step_view.h"

namespace kerf::cuda {

struct ConvView {
    const float* taps;  // [channels, length]; null: no convolution
    float* history;     // [slots, length - 1, channels]
    int length;
};

constexpr int kDeltaKeyDim = 128;  // shorter keys are padded to this

struct DeltaArgs {
    const float *qkv, *b, *a, *decay, *time_bias;
    float* state;  // [slots, value_heads, value_dim, kDeltaKeyDim]
    float* out;
    const RunInfo* runs;
    int key_heads, value_heads, key_dim, value_dim;
    bool tiled;
};

// `out` must not alias `x`.
void launch_convolution(const Stream& stream, const float* x, const ConvView& conv, int channels, const RunInfo* runs,
                        int run_count, int longest_run, float* out);
void launch_delta_rule(const Stream& stream, const DeltaArgs& args, int run_count, int longest_run);

}  // namespace kerf::cuda
