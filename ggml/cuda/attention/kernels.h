// Attention's kernels: decode.cu for steps with one token in each run, and prefill.cu for all others.
#pragma once

#include "ggml/cuda/attention/schedule.h"
#include "ggml/cuda/rowwise.h"

namespace kerf::cuda {

constexpr int kDecodeHeads = 8, kMaxSplits = 128;  // query heads in one block; blocks that share a context

// Keys and values are each [pages, kv_heads, kPageTokens, padded_dim], in f16, or in E4M3 with an f16 scale each.
struct CacheView {
    uint8_t *keys, *values;
    uint16_t* scales;          // [pages, kv_heads, kPageTokens, 2]; null for f16
    int kv_heads, padded_dim;  // 64, 128, 256 or 512
    int ring_pages;            // if set, slot s cycles through pages [s * ring_pages, (s + 1) * ring_pages)
};

struct AttentionArgs {
    const float *q, *k, *v;
    float* out;
    const TokenInfo* tokens;
    const int* pages;
    CacheView cache;
    NormView q_norm, k_norm;
    RotaryView rotary;
    const float* sinks;
    int heads, head_dim, window;
    float scale;
    float value_eps;  // if set, values are normalized

    // For the decode kernel, as in AttentionShape. That kernel appends nothing if `k` is null.
    int first_key;
    bool sees_run;
};

// The floats of one head's attention over some of its keys.
constexpr int partial_floats(int padded_dim) { return padded_dim + 4; }

// `partials` is scratch: [tokens, heads, splits].
void launch_decode_attention(const Stream& stream, const AttentionArgs& args, int tokens, int splits, float* partials);

struct PrefillArgs : AttentionArgs {
    const AttentionSchedule* schedule;
    int token_count, most_work, most_pieces;
    bool unmasked;
    uint16_t* queries;  // scratch: f16 [tokens, heads, padded_dim]
    float* partials;    // scratch: [most_pieces, tile_rows()]

    // A ring holds only the window, so a run would overwrite what its own first tokens need. If this is set, the step's
    // keys and values wait here, by their index in the step, and join the cache (if there is one) afterwards.
    CacheView fresh;
};

void launch_prefill_attention(const Stream& stream, const PrefillArgs& args);

// The kernels that come before and after that one (append.cu).
void launch_append(const Stream& stream, const PrefillArgs& args);
void launch_join_ring(const Stream& stream, const PrefillArgs& args);

}  // namespace kerf::cuda
