// Waiting for a flag that another thread, or a card, will set without notifying anyone.
#pragma once

#include <chrono>
#include <functional>

namespace kerf {

// Polls `done`: without pause for as long as a card takes over a layer, then between short sleeps. False if `patience`
// ran out first. Time for which the process was suspended does not count.
bool poll_until(const std::function<bool()>& done, std::chrono::milliseconds patience);

}  // namespace kerf
