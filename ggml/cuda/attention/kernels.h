// Attention's kernels.
#pragma once

#include "ggml/cuda/rowwise.h"

namespace kerf::cuda {

constexpr int kMaxHeadDim = 512;
constexpr int kDecodeHeads = 8, kMaxSplits = 128;  // query heads in one block; blocks that share a context

// Keys and values are each [pages, kv_heads, kPageTokens, padded_dim], in f16, or in E4M3 with an f16 scale each.
struct CacheView {
    uint8_t *keys, *values;
    uint16_t* scales;          // [pages, kv_heads, kPageTokens, 2]; null for f16
    int kv_heads, padded_dim;  // 64, 128, 256 or 512
    int ring_pages;            // if set, slot s cycles through pages [s * ring_pages, (s + 1) * ring_pages)
    bool one_slot;             // a pipeline that serves whichever slot is being prefilled
};

struct AttentionArgs {
    const float *q, *k, *v;  // from the first of `tokens` on, like `out`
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
    bool unmasked;    // prefill: every token sees what the last one does
};

// One new token for each of `tokens` sequences. `partials` is scratch: [tokens, heads, kMaxSplits, padded_dim + 4].
void launch_decode_attention(const Stream& stream, const AttentionArgs& args, int tokens, int splits, float* partials);

// `tokens` consecutive tokens of one sequence. `queries` is scratch: f16 [tokens, heads, padded_dim].
void launch_prefill_attention(const Stream& stream, const AttentionArgs& args, int tokens, uint16_t* queries);

// Positions [first, first + count) of one slot, between two pipelines.
void launch_copy_cache(const Stream& stream, const CacheView& from, const CacheView& to, int slot, int first,
                       int count);

}  // namespace kerf::cuda
