// Leaving a terminal as it was found, even if a signal ends the program.
#pragma once

#include <vector>

namespace kerf {

// While one exists, the signals with which a user ends a program first give stdin's terminal the mode that it has now.
// It installs handlers, so it is for a program and not for the library. At most one exists at a time.
class TerminalGuard {
public:
    TerminalGuard();
    TerminalGuard(const TerminalGuard&) = delete;
    TerminalGuard& operator=(const TerminalGuard&) = delete;
    ~TerminalGuard();

private:
    std::vector<int> handled_;  // the signals
};

}  // namespace kerf
