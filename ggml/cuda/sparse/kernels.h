// Sparse attention: the indexer's keys and scores (indexer.cu), the choice of blocks (selection.cu), and attention over
// the chosen ones (attention.cu). Every length comes from the step in device memory, so a captured launch serves all.
#pragma once

#include "ggml/cuda/attention/kernels.h"

namespace kerf::cuda {

constexpr int kMaxSparseDim = 256;  // of a head, of attention and of the indexer

struct IndexerArgs {
    const float *q, *k;  // `q` may be null, and `heads` is then 0
    const TokenInfo* tokens;
    const int* pages;
    KeyBlocks blocks;
    NormView q_norm, k_norm;
    RotaryView rotary;
    int heads, dim, padded_dim;
    float* rings;       // [slots, kRingEntries, ring_entry_floats(dim)]
    uint16_t* keys;     // f16 [pages, kPageTokens / blocks.size, padded_dim]
    uint16_t* queries;  // scratch: f16 [tokens, heads, padded_dim]
    float* out;

    // Scoring and selection take the step's tokens a batch at a time.
    int first_token, batch;
    int score_stride;  // a multiple of 4
    float* scores;     // scratch: [batch, score_stride]

    // In uint4s, of a token's queries in shared memory. It puts neighbouring tokens in different banks.
    KERF_HOST_DEVICE int query_stride() const { return heads * padded_dim / 8 + 4; }
};

// Stores the keys of the blocks that the tokens complete, and prepares their queries.
void launch_index_keys(const Stream& stream, const IndexerArgs& args, int tokens);

// A block of the grid holds the queries of `group` tokens in shared memory.
void launch_score_blocks(const Stream& stream, const IndexerArgs& args, int group);
void launch_select_blocks(const Stream& stream, const IndexerArgs& args);

constexpr int kSparseHeads = 16;  // query heads in one block

// The keys that a block takes at once: 16 for each warp.
constexpr int sparse_round(int padded_dim) { return padded_dim / 4; }

// It follows launch_append, which has prepared the queries.
struct SparseArgs : AttentionArgs {
    const uint16_t* queries;
    const float* selected;
    KeyBlocks blocks;
    int splits, split_keys;  // the second is a multiple of sparse_round()
    float* partials;         // scratch: [tokens, heads, splits]
};
void launch_sparse_attention(const Stream& stream, const SparseArgs& args, int tokens);

}  // namespace kerf::cuda
