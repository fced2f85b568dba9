// The two ops of a delta-net layer that carry state from token to token.
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/step_view.h"

namespace kerf::cuda {

// Some consecutive runs of a step, which have at most `tokens` tokens before their end.
struct RunList {
    const RunInfo* runs;
    int count, tokens, longest;

    // Where runs are cut into chunks of `size` tokens, run r has the numbers from first_token / size + r on. Some
    // numbers stay unused, but a kernel finds a chunk's run without a prefix sum.
    KERF_HOST_DEVICE int chunk_numbers(int size) const { return tokens / size + count; }
};

struct ConvView {
    const float* taps;  // [channels, length]; null: no convolution
    float* history;     // [slots, length - 1, channels]
    int length;
};

// `out` must not alias `x`.
void launch_convolution(const Stream& stream, const float* x, const ConvView& conv, int channels, const RunList& runs,
                        float* out);

constexpr int kDeltaKeyDim = 128;  // shorter keys are padded to this

// Longer runs take the chunked form.
constexpr int kLongestSequentialRun = 64;

struct DeltaArgs {
    const float *qkv, *b, *a, *decay, *time_bias;
    float* state;  // [slots, value_heads, value_dim, kDeltaKeyDim]
    float* out;
    RunList runs;
    int key_heads, value_heads, key_dim, value_dim;
    bool tiled;

    KERF_HOST_DEVICE int qkv_width() const { return 2 * key_heads * key_dim + value_heads * value_dim; }
    KERF_HOST_DEVICE int key_head(int value_head) const {
        return tiled ? value_head % key_heads : value_head / (value_heads / key_heads);
    }
};

// For the runs of up to kLongestSequentialRun tokens.
void launch_sequential_delta_rule(const Stream& stream, const DeltaArgs& args);

// For the others. With `terms` = 2 each operand of the tensor cores is the sum of two f16, which is nearly f32; with 1
// it is rounded to f16.
constexpr int kChunkedColumns = 64;  // of a head's state, in one block
uint64_t chunked_delta_scratch_bytes(const DeltaArgs& args, int terms);
void launch_chunked_delta_rule(const Stream& stream, const DeltaArgs& args, int terms, uint8_t* scratch,
                               int least_shared_bytes);

}  // namespace kerf::cuda
