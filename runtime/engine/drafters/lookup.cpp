#include "runtime/engine/drafters/lookup.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace kerf {
namespace {

// These bound the work of a call. Indentation alone makes hundreds of occurrences in a file of code.
constexpr int kMostOccurrences = 256, kLongestMatch = 64;

constexpr size_t kFewestHeads = 1 << 14;

// How many of the tokens before `end` equal the last ones.
int match_length(std::span<const int> tokens, int end) {
    int length = 0;
    while (length < std::min(end, kLongestMatch) && tokens[end - 1 - length] == tokens[tokens.size() - 1 - length])
        ++length;
    return length;
}

}  // namespace

int& RepeatFinder::head_of(std::span<const int> tokens, int end) {
    uint64_t hash = 0;
    for (const int token : tokens.subspan(end - kShortestMatch, kShortestMatch))
        hash = (hash + static_cast<uint32_t>(token)) * 0x9e3779b97f4a7c15;
    return heads_[hash >> 32 & (heads_.size() - 1)];
}

Proposal RepeatFinder::propose(std::span<const int> tokens, int most) {
    const int length = static_cast<int>(tokens.size());
    if (length <= kShortestMatch) return {};
    if (heads_.empty()) {
        heads_.resize(std::max(kFewestHeads, std::bit_ceil(tokens.size())));
        earlier_.resize(kShortestMatch);
    }
    while (std::ssize(earlier_) <= length) {
        const int end = static_cast<int>(earlier_.size());
        earlier_.push_back(std::exchange(head_of(tokens, end), end));
    }

    int best = 0, longest = kShortestMatch - 1;
    for (int end = earlier_[length], tried = 0; end > 0 && tried < kMostOccurrences; end = earlier_[end], ++tried) {
        if (const int matched = match_length(tokens, end); matched > longest) {
            best = end;
            longest = matched;
        }
        if (longest == kLongestMatch) break;
    }
    if (best == 0) return {};

    // A continuation that reaches the sequence's end goes on into itself. The cells of an image are no tokens.
    Proposal proposal{.evidence = longest};
    for (int at = best; std::ssize(proposal.tokens) < most; ++at) {
        const int token = at < length ? tokens[at] : proposal.tokens[at - length];
        if (token < 0) break;
        proposal.tokens.push_back(token);
    }
    return proposal;
}

double LookupDrafter::prior(int evidence) const { return evidence / (evidence + 4.0); }

void LookupDrafter::propose(std::span<const Ask> asks) {
    for (const Ask& ask : asks) *ask.proposal = finders_[ask.sequence->slot].propose(ask.sequence->tokens, ask.most);
}

}  // namespace kerf
