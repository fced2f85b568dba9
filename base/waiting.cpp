#include "base/waiting.h"

#include <algorithm>
#include <thread>

namespace kerf {

bool poll_until(const std::function<bool()>& done, std::chrono::milliseconds patience) {
    using namespace std::chrono_literals;
    using Clock = std::chrono::steady_clock;
    constexpr Clock::duration kEager = 500us, kNap = 100us, kLongestNap = 100ms;
    Clock::duration waited{};
    for (Clock::time_point last = Clock::now(); !done();) {
        if (waited > patience) return false;
        if (waited > kEager) std::this_thread::sleep_for(kNap);
        const Clock::time_point now = Clock::now();
        waited += std::min(now - last, kLongestNap);
        last = now;
    }
    return true;
}

}  // namespace kerf
