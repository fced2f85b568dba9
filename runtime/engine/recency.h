// The order in which the cache gives things up. Time is counted in requests.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

namespace kerf {

// The least recently used goes first. But among chats that take turns and do not all fit, that is always the one whose
// turn is next, and nothing would ever be reused. So once two requests in a row have missed what was evicted, the
// length of that cycle is known, and within it the most recently used goes first, since its turn is the furthest off.
class Recency {
public:
    static constexpr int64_t kLongestCycle = 64;

    int64_t now() const { return now_; }

    // `missed` is the last use of an evicted page that the request would have reused.
    void begin_request(std::optional<int64_t> missed) {
        ++now_;
        if (!missed) return;
        const int64_t gap = now_ - *missed <= kLongestCycle ? now_ - *missed : 0;
        cycle_ = std::min(gap, std::exchange(last_gap_, gap));
    }

    // The lowest goes first.
    int64_t priority(int64_t last_use) const {
        const int64_t age = now_ - last_use;
        if (age == 0) return INT64_MAX;
        return age > 2 * cycle_ ? -age : age;
    }

private:
    int64_t now_ = 0, cycle_ = 0, last_gap_ = 0;
};

}  // namespace kerf
