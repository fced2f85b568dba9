// The small kernels that work on each row by itself (rowwise.cu, vision.cu, embed.cu), and the prologue that products
// share.
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/cuda/step_view.h"
#include "ggml/cuda/weights/format.h"

namespace kerf::cuda {

// The most tokens that the GEMV kernels take: the columns of one tensor-core instruction.
constexpr int kGemvTokens = 8;

struct NormView {
    const float* gain;  // null: no norm
    int size;
    float eps;
};

// What a fused op multiplies by: gating(gate, norm(x)).
struct Input {
    const float* x;
    int width;
    NormView norm;
    const float* gate;  // null: no gate
    Gating gating;
};

constexpr int kAxisPairs = 128;

struct RotaryView {
    const float* frequencies;
    int pairs;  // 0: no rotation
    float magnitude;
    uint32_t axes[8];  // two bits for each of the first kAxisPairs pairs
};

// out = (norms[0](x[0]) + norms[1](x[1])) * *scale, with norms over the whole row.
struct SumArgs {
    const float* x[2];
    NormView norms[2];
    const float* scale;  // may be null
    int width;
    float* out;
};

// `out` may be the input or its gate.
void launch_evaluate(const Stream& stream, const Input& input, int rows, float* out);
void launch_add(const Stream& stream, const float* a, const float* b, int64_t count, float* out);
void launch_normalized_sum(const Stream& stream, const SumArgs& args, int rows);
void launch_pointwise(const Stream& stream, const float* x, int64_t count, Curve curve, float* out);
void launch_select_rows(const Stream& stream, const float* x, const int* rows, int count, int width, float* out);
void launch_rope(const Stream& stream, const float* x, const TokenInfo* tokens, int count, int width, int head_dim,
                 const RotaryView& rotary, float* out);

void launch_layer_norm(const Stream& stream, const float* x, const NormView& norm, const float* bias, int rows,
                       float* out);

// Token t gives row t - first of the table, or zeros.
// `ids`, if not null, take the tokens' place.
void launch_embed(const Stream& stream, const Matrix& table, int first, const TokenInfo* tokens, const float* ids,
                  int count, float* out);

// Writes the card's clock, in nanoseconds, once all earlier kernels have finished.
void launch_timestamp(const Stream& stream, uint64_t* out);

}  // namespace kerf::cuda
