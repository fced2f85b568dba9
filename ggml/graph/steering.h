// What the host adds to a draw beyond its Sampling: biases, and masks of the tokens that a grammar allows.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "ggml/graph/gating.h"

namespace kerf {

struct TokenBias {
    int id;
    float bias;  // added to the logit, after the penalties
};

constexpr int kMostBiases = 1024;

// A mask has a bit for each id, set if the token may be drawn: bit id % 32 of word id / 32.
constexpr int mask_words(int vocabulary) { return (vocabulary + 31) / 32; }

// Follows the tokens of one reply, and tells which may come next.
class TokenMasks {
public:
    virtual ~TokenMasks() = default;

    // The reply has grown by this token. It is quick: the work is left to `fill`, which runs while the device computes.
    virtual void accept(int token) = 0;

    // Writes drafts.size() + 1 masks: mask i is for the token that would follow the reply and the first i drafts. Each
    // allows at least one token. A backend calls it during a step, on any thread, so it keeps its faults for `check`.
    virtual void fill(std::span<const int> drafts, std::span<uint32_t> masks) noexcept = 0;

    // Throws if a `fill` has failed, in which case its draws mean nothing.
    virtual void check() const = 0;
};

struct Steering {
    std::span<const TokenBias> biases;  // up to kMostBiases, by rising id
    TokenMasks* masks = nullptr;

    bool any() const { return !biases.empty() || masks; }
};

// The steering of one draw, in the memory of the device that makes it.
struct DrawSteering {
    const TokenBias* biases = nullptr;
    int bias_count = 0;
    const uint32_t* mask = nullptr;

    // For a finite logit. A masked token falls below even a suppressed one, so that a grammar is never broken.
    KERF_HOST_DEVICE float applied_to(float logit, int id) const {
        if (mask && !(mask[id / 32] >> id % 32 & 1)) return -INFINITY;
        int low = 0;
        for (int high = bias_count; low < high;) {
            const int middle = (low + high) / 2;
            biases[middle].id < id ? low = middle + 1 : high = middle;
        }
        return low < bias_count && biases[low].id == id ? logit + biases[low].bias : logit;
    }
};

}  // namespace kerf
