// The log-probabilities of a drawn token and of its likeliest rivals.
#pragma once

#include <span>
#include <vector>

namespace kerf {

struct TokenLogprobs {
    struct Entry {
        int token;
        float logprob;
    };
    Entry drawn;
    std::vector<Entry> top;  // likeliest first
};

// Of the model's own distribution: before penalties, temperature and filters. The logits are finite.
TokenLogprobs logprobs_of(std::span<const float> logits, int drawn, int top_count);

}  // namespace kerf
