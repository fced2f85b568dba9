// The log-probabilities of a prompt's own tokens, by which evaluations compare continuations.
#pragma once

#include "base/lru_cache.h"
#include "runtime/engine/request.h"

namespace kerf::server {

// The prefix cache keeps no logits, so a cached prefix can be skipped only if its scores are here. They are kept in
// whole pages and by salt, and so tell a client no more of another's prompt than the prefix cache does.
using ScoreCache = LruCache<std::vector<TokenLogprobs>>;

class PromptScores {
public:
    // Makes the request compute those that `cache` lacks, with as many alternatives as its options ask for.
    // `vocabulary` is the width of the model's logits.
    static std::shared_ptr<const PromptScores> attach(Request& request, int vocabulary,
                                                      std::shared_ptr<ScoreCache> cache);

    PromptScores(const Request& request, int vocabulary, std::shared_ptr<ScoreCache> cache);

    // Only once the request has drawn a token or finished. Nothing predicts the first token, so its score is NaN.
    const std::vector<TokenLogprobs>& all() const { return scores_; }

private:
    void add(std::span<const float> rows);

    const std::vector<int> prompt_;
    const size_t width_, drawable_;  // of a row of logits, with and without its padding
    const int top_count_;
    const std::shared_ptr<ScoreCache> cache_;
    std::vector<std::string> page_keys_;
    std::vector<TokenLogprobs> scores_;
};

}  // namespace kerf::server
