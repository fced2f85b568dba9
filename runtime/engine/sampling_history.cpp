#include "runtime/engine/sampling_history.h"

#include <algorithm>

namespace kerf {

std::vector<uint16_t> sampling_history(std::span<const int> tokens, size_t drawn, const Sampling& sampling,
                                       std::span<const int> suppressed, int vocabulary) {
    std::vector<uint16_t> history(vocabulary);
    const auto is_id = [&](int token) { return token >= 0 && token < vocabulary; };  // an image's cells are negative
    for (const int token : tokens.last(drawn))
        if (is_id(token) && history[token] < kDrawCount) ++history[token];
    const size_t window = sampling.repeat_window > 0 ? sampling.repeat_window : SIZE_MAX;
    for (const int token : tokens.last(std::min(window, tokens.size())))
        if (is_id(token)) history[token] |= kRecent;
    for (const int token : suppressed)
        if (is_id(token)) history[token] |= kSuppressed;
    return history;
}

int expiring_token(std::span<const int> tokens, const Sampling& sampling) {
    const size_t window = sampling.repeat_window;
    if (sampling.repeat_penalty == 1 || window == 0 || tokens.size() < window) return -1;
    const int oldest = tokens[tokens.size() - window];
    return std::ranges::count(tokens.last(window - 1), oldest) ? -1 : std::max(oldest, -1);
}

}  // namespace kerf
