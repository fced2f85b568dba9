// The architectures that kerf can describe without having the card. The best-known card of each stands for it.
#pragma once

#include <string>
#include <string_view>

namespace kerf {

constexpr int kDependentLaunchArchitecture = 90;

struct KnownCard {
    int architecture;
    const char* model;
    int gibibytes, multiprocessors, shared_memory;
    bool shares_host_memory = false;
};

// By a name such as "sm_86". `source` is the flag or variable that gave it.
const KnownCard& known_card(const std::string& name, std::string_view source);

}  // namespace kerf
