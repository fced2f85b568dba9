#include "runtime/engine/logprobs.h"

#include <algorithm>
#include <cmath>

#include "runtime/engine/softmax.h"

namespace kerf {

TokenLogprobs logprobs_of(std::span<const float> logits, int drawn, int top_count) {
    const auto entry = [&, log_sum = log_sum_exp(logits)](int token) {
        return TokenLogprobs::Entry{token, static_cast<float>(logits[token] - log_sum)};
    };

    std::vector<int> top;  // likeliest first, and among equals the lower id
    float lowest_kept = -INFINITY;
    const auto is_likelier = [&](int a, int b) { return logits[a] > logits[b]; };
    for (int token = 0; top_count > 0 && token < std::ssize(logits); ++token) {
        if (logits[token] <= lowest_kept) continue;
        if (std::ssize(top) == top_count) top.pop_back();
        top.insert(std::ranges::upper_bound(top, token, is_likelier), token);
        if (std::ssize(top) == top_count) lowest_kept = logits[top.back()];
    }
    TokenLogprobs result{entry(drawn), {}};
    std::ranges::transform(top, std::back_inserter(result.top), entry);
    return result;
}

}  // namespace kerf
