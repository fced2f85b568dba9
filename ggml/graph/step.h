// One evaluation of a graph: some tokens for each of some sequences.
#pragma once

#include <algorithm>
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
// row's token, id), so it needs no state, is the same on every backend, and does not depend on what was drafted.
struct Sampling {
    float temperature = 0;  // 0 takes the largest logit, ties to the lower id
    int top_k = 0;          // 0: no limit
    float top_p = 1, min_p = 0;
    float presence_penalty = 0, frequency_penalty = 0;  // subtracted, for tokens drawn before
    float repeat_penalty = 1;    // divides positive logits and multiplies negative ones, for recent tokens
    int vocabulary = INT32_MAX;  // ids from here up are padding, and never drawn
    uint64_t seed = 0;

    int repeat_window = 0;    // how many tokens, of the prompt and the reply, are recent; 0: all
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

KERF_HOST_DEVICE inline uint16_t drawn_again(uint16_t entry) {
    return (entry | kRecent) + ((entry & kDrawCount) < kDrawCount);
}

// `expiring` is the id that this draw pushes out of the repeat window, or -1.
KERF_HOST_DEVICE inline void record_draw(uint16_t* history, int token, int expiring) {
    if (expiring >= 0) history[expiring] &= ~kRecent;
    history[token] = drawn_again(history[token]);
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

constexpr int kLongestDraftedRun = 64;  // tokens of a run that has drafts
constexpr int kMostAhead = 15;          // guesses after one run
constexpr int kMostCandidates = 32;     // for one guess of a block

// BPE numbers its tokens by their frequency, so English and code seldom go beyond this many. A backend may spare a
// draft pass the rest of the output head if no run can draw from it.
constexpr int kCommonTokens = 3 << 15;

// Consecutive tokens of one sequence. A step has at most one run per slot.
struct Run {
    int slot = 0;
    int start = 0;  // the position of the first token: how many the slot has seen
    int length = 0;
    int outputs = 0;             // how many of the last tokens need logits
    std::span<const int> pages;  // position p lives in page pages[p / kPageTokens] of the pool
    Sampling sampling;
    Steering steering;
    std::span<const int> expiring;  // empty, or for each draw as record_draw takes it

    // The last so many tokens are guesses, which Program::keep_drafts can take back. The run then has at least two.
    int drafts = 0;

    // How many tokens the graph's draft pass is to guess after the step (see op::BeginDraft): 0, or the same as for the
    // other runs. They follow the last draw that counts, or `follows` in its place if that is set. A block's last mask
    // token lies at `end()`, so the pages must reach that far.
    int ahead = 0, follows = -1;
    bool guesses_common = false;  // they are among the first kCommonTokens

    int certain() const { return length - drafts; }
    int draws() const { return std::min(outputs, drafts + 1); }  // from the last so many outputs
    int expiring_at(int draw) const { return expiring.empty() ? -1 : expiring[draw]; }
    int end() const { return start + length + ahead; }  // of the positions that may be written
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
    int drafts() const {
        int count = 0;
        for (const Run& run : runs) count += run.drafts;
        return count;
    }
    int ahead() const {
        int most = 0;
        for (const Run& run : runs) most = std::max(most, run.ahead);
        return most;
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
    int drafts = 0;                  // in one step
    bool copies_short_head = false;  // on a card: see copy_of_short_head
};

}  // namespace kerf
