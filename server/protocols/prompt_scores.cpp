#include "server/protocols/prompt_scores.h"

#include <algorithm>
#include <cmath>

#include "base/checksum.h"
#include "base/text.h"

namespace kerf::server {
namespace {

// One for each whole page, which stands for that page and all before it.
std::vector<std::string> page_keys(std::span<const int> tokens, int top_count, const std::string& salt) {
    Checksum checksum = Checksum::sha256();
    checksum.update(text("{} {} {}", top_count, salt.size(), salt));
    std::vector<std::string> keys;
    for (; tokens.size() >= kPageTokens; tokens = tokens.subspan(kPageTokens)) {
        checksum.update({reinterpret_cast<const char*>(tokens.data()), kPageTokens * sizeof(int)});
        keys.push_back(checksum.digest());
    }
    return keys;
}

}  // namespace

std::shared_ptr<const PromptScores> PromptScores::attach(Request& request, int vocabulary,
                                                         std::shared_ptr<ScoreCache> cache) {
    const auto scores = std::make_shared<PromptScores>(request, vocabulary, std::move(cache));
    request.first_logits = static_cast<int>(scores->all().size()) - 1;
    request.on_logits = [scores](int /*first*/, std::span<const float> rows) { scores->add(rows); };
    return scores;
}

PromptScores::PromptScores(const Request& request, int vocabulary, std::shared_ptr<ScoreCache> cache)
    : prompt_(request.prompt.tokens),
      width_(vocabulary),
      drawable_(std::min(vocabulary, request.options.sampling.vocabulary)),
      top_count_(request.options.top_logprobs.value_or(0)),
      cache_(std::move(cache)),
      page_keys_(page_keys(prompt_, top_count_, request.cache_salt)) {
    for (const std::string& key : page_keys_) {
        const auto page = cache_->find(key);
        if (!page) break;
        scores_.insert(scores_.end(), page->begin(), page->end());
    }
    if (scores_.empty()) scores_.push_back({.drawn = {.token = prompt_.front(), .logprob = NAN}});
}

// Each row scores the token after its own, so the prompt's last row scores nothing.
void PromptScores::add(std::span<const float> rows) {
    for (; !rows.empty() && scores_.size() < prompt_.size(); rows = rows.subspan(width_)) {
        const int token = prompt_[scores_.size()];
        const bool is_padding = static_cast<size_t>(token) >= drawable_;
        scores_.push_back(logprobs_of(rows.first(is_padding ? width_ : drawable_), token, top_count_));
        if (scores_.size() % kPageTokens != 0) continue;
        cache_->insert(page_keys_[scores_.size() / kPageTokens - 1],
                       std::make_shared<std::vector<TokenLogprobs>>(scores_.end() - kPageTokens, scores_.end()),
                       kPageTokens * (sizeof(TokenLogprobs) + top_count_ * sizeof(TokenLogprobs::Entry)));
    }
}

}  // namespace kerf::server
