// The ops that carry state from token to token, and taking their drafts back.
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
    float* log;  // [drafts, channels]: the input that each of the step's drafts has pushed out of its history
};

// `out` must not alias `x`.
void launch_convolution(const Stream& stream, const float* x, const ConvView& conv, int channels, const RunList& runs,
                        float* out);

// op::PreviousRow: a history of one row, and no taps.
void launch_previous_row(const Stream& stream, const float* x, const ConvView& state, int width,
                         const TokenInfo* tokens, int count, float* out);

constexpr int kDeltaKeyDim = 128;  // shorter keys are padded to this

// A draft does S = keep * S + k update^T to a head's state. It logs k, then keep, then update, which is all that a
// replay needs to arrive at the same bits.
constexpr int kLoggedKeep = kDeltaKeyDim, kLoggedUpdate = kDeltaKeyDim + 4;
KERF_HOST_DEVICE constexpr int logged_floats(int value_dim) { return kLoggedUpdate + (value_dim + 3) / 4 * 4; }

// Longer runs take the chunked form.
constexpr int kLongestSequentialRun = 64;
static_assert(kLongestDraftedRun <= kLongestSequentialRun);

struct DeltaArgs {
    const float *qkv, *b, *a, *decay, *time_bias;
    float* state;  // [slots, value_heads, value_dim, kDeltaKeyDim]
    float* log;    // [drafts, value_heads, logged_floats(value_dim)]; null if the step has none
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

// For the others. With `summands` = 2 each operand of the tensor cores is the sum of two f16, which is nearly f32; with
// 1 it is rounded to f16.
constexpr int kChunkedColumns = 64;  // of a head's state, in one block
uint64_t chunked_delta_scratch_bytes(const DeltaArgs& args, int summands);
void launch_chunked_delta_rule(const Stream& stream, const DeltaArgs& args, int summands, uint8_t* scratch,
                               int least_shared_bytes);

// Program::keep_drafts for some recurrent states and some runs, in one launch.
struct KeepArgs {
    static constexpr int kMostStates = 100, kMostRuns = 32;

    // A history has `width` channels. A delta rule has `rows` heads of `width` columns.
    struct Recurrent {
        float* state;
        const float* log;
        int rows, width;
        bool is_history;
    };
    struct DraftedRun {
        int slot, first_draft, drafts, kept;
    };

    Recurrent states[kMostStates];
    DraftedRun runs[kMostRuns];
    int state_count, run_count;
};
static_assert(sizeof(KeepArgs) <= 4096, "the most that a kernel's arguments may take");

void launch_keep_drafts(const Stream& stream, const KeepArgs& args);

}  // namespace kerf::cuda
