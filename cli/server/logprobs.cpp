#include "cli/server/logprobs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kerf::server {

TokenLogprobs logprobs_of(std::span<const float> logits, int drawn, int top_count) {
    const float largest = *std::ranges::max_element(logits);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - largest);
    const auto entry = [&, log_sum = std::log(sum)](int token) {
        return TokenLogprobs::Entry{token, static_cast<float>(logits[token] - largest - log_sum)};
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

}  // namespace kerf::server
