// The architectures that kerf can describe without having the card. The best-known card of each stands for it.
#pragma once

#include <string>
#include <string_view>

#include "ggml/exec/device.h"

namespace kerf {

constexpr int kDependentLaunchArchitecture = 90;

// A guess at what a new process does not find free on an idle card.
constexpr uint64_t kDriversOwnBytes = uint64_t{1} << 30;

// By a name such as "sm_86". `source` is the flag or variable that gave it.
Device known_card(const std::string& name, std::string_view source);

// For a card that cannot be timed: those of the known card that is most like it, scaled to its size.
Speeds nominal_speeds(const Device& card);

}  // namespace kerf
