#include "runtime/engine/logprobs.h"

#include <algorithm>
#include <numeric>

#include "runtime/engine/softmax.h"

namespace kerf {

TokenLogprobs logprobs_of(std::span<const float> logits, int drawn, int top_count) {
    const auto entry = [&, log_sum = log_sum_exp(logits)](int token) {
        return TokenLogprobs::Entry{token, static_cast<float>(logits[token] - log_sum)};
    };

    std::vector<int> tokens(logits.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    const auto top_end = tokens.begin() + std::min<ptrdiff_t>(top_count, std::ssize(tokens));
    std::partial_sort(tokens.begin(), top_end, tokens.end(),
                      [&](int a, int b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
    TokenLogprobs result{entry(drawn), {}};
    std::transform(tokens.begin(), top_end, std::back_inserter(result.top), entry);
    return result;
}

}  // namespace kerf
