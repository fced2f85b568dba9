// One evaluation of a graph: some tokens for each of some sequences.
#pragma once

#include <array>
#include <cfloat>
#include <cstdint>
#include <span>
#include <vector>

#include "ggml/graph/gating.h"
#include "ggml/graph/steering.h"

namespace kerf {

constexpr int kPageTokens = 64;

// In order: penalties, the run's Steering, temperature, top-k, top-p (of what top-k left), min-p. Tokens that tie with
// the last one kept are kept too. The draw is the largest logit / temperature + gumbel_noise(seed, position of the
// run's last token, id), so it needs no state and is the same on every backend.
struct Sampling {
    float temperature = 0;  // 0 takes the largest logit, ties to the lower id
    int top_k = 0;          // 0: no limit
    float top_p = 1, min_p = 0;
    float presence_penalty = 0, frequency_penalty = 0;  // subtracted, for tokens drawn before
    float repeat_penalty = 1;    // divides positive logits and multiplies negative ones, for recent tokens
    int vocabulary = INT32_MAX;  // ids from here up are padding, and never drawn
    uint64_t seed = 0;

    int repeat_window = 0;    // how many tokens, of the prompt and the reply, are recent; 0: all
    int expiring = -1;        // the id, if any, that this draw pushes out of that window
    bool suppresses = false;  // whether the history marks tokens as kSuppressed

    // Whether `sample` reads and updates the slot's history.
    KERF_HOST_DEVICE bool penalizes() const {
        return presence_penalty != 0 || frequency_penalty != 0 || repeat_penalty != 1 || suppresses;
    }
};

// A slot's history has an entry per token id: these two bits, plus the number of times that it was drawn.
constexpr uint16_t kRecent = 0x8000, kSuppressed = 0x4000, kDrawCount = 0x3fff;

// Tokens whose logit / temperature lies further than this below the largest are never drawn: their odds are under
// 1e-13.
constexpr float kSampledRange = 30;

KERF_HOST_DEVICE inline void record_draw(uint16_t* history, int token, const Sampling& sampling) {
    if (sampling.expiring >= 0) history[sampling.expiring] &= ~kRecent;
    history[token] |= kRecent;
    if ((history[token] & kDrawCount) < kDrawCount) ++history[token];
}

// What `sample` gives if a logit is NaN or infinite.
constexpr int kNonFiniteLogits = -1;

KERF_HOST_DEVICE inline float penalized(float logit, uint16_t history, const Sampling& sampling) {
    if (history == 0) return logit;
    if (history & kSuppressed) return -FLT_MAX;  // finite, since minus infinity means a broken model
    if (history & kRecent) logit = logit > 0 ? logit / sampling.repeat_penalty : logit * sampling.repeat_penalty;
    const int drawn = history & kDrawCount;
    return drawn ? logit - sampling.presence_penalty - sampling.frequency_penalty * static_cast<float>(drawn) : logit;
}

KERF_HOST_DEVICE inline uint64_t mix_bits(uint64_t x) {  // the SplitMix64 output function
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

KERF_HOST_DEVICE inline float gumbel_noise(uint64_t seed, int position, int id) {
    const uint64_t bits =
        mix_bits(mix_bits(seed) ^ (static_cast<uint64_t>(position) << 32 | static_cast<uint32_t>(id)));
    // The large values, which decide the draw, come from small `uniform`s, where floats are dense.
    const float uniform = fminf((static_cast<float>(bits >> 24) + 0.5F) * 0x1p-40F, 1 - 0x1p-24F);
    return -logf(-log1pf(-uniform));
}

// Consecutive tokens of one sequence. A step has at most one run per slot.
struct Run {
    int slot = 0;
    int start = 0;  // the position of the first token: how many the slot has seen
    int length = 0;
    int outputs = 0;             // how many of the last tokens need logits
    std::span<const int> pages;  // position p lives in page pages[p / kPageTokens] of the pool
    Sampling sampling;
    Steering steering;

    bool is_steered() const { return outputs > 0 && steering.any(); }
};

// Where RoPE takes a token to be: in time, and down and across an image.
using Position = std::array<int, 3>;

struct Step {
    std::vector<Run> runs;
    std::vector<int> tokens;  // of all runs, in order

    // For sequences with images. Each is empty, or has an entry for every token. The
    // cache and the causal mask go by a token's index in its sequence all the same.
    std::vector<Position> positions;
    std::vector<const float*> embeddings;  // null, or host memory that replaces the token's row of the table

    Position position(int row, int index) const {
        return positions.empty() ? Position{index, index, index} : positions[row];
    }
    const float* embedding(int row) const { return embeddings.empty() ? nullptr : embeddings[row]; }

    int outputs() const {
        int count = 0;
        for (const Run& run : runs) count += run.outputs;
        return count;
    }
};

enum class CacheType : uint8_t { f16, fp8 };  // fp8 is E4M3 with a scale per token and head

// The most that any step will ask for. All memory is planned from this.
struct Capacity {
    int tokens = 1;   // in one step
    int outputs = 1;  // in one step
    int slots = 1;
    int context = kPageTokens;  // of one sequence
    int pages = 1;              // in the pool
    CacheType cache = CacheType::f16;
};

}  // namespace kerf
