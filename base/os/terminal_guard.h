// Leaving a terminal as it was found, even if a signal ends the program.
#pragma once

#include <cstdint>
#include <vector>

namespace kerf {

// While one exists the terminal echoes no keys. Its mode comes back afterwards, also when a signal with which users end
// a program does that. It installs handlers, so it is for a program and not for the library. Only the outermost of
// several has any effect, and none has in a job that runs in the background.
class TerminalGuard {
public:
    // What becomes of keys that nobody has read by the end. If they were meant for this program, a shell must not run
    // them.
    enum class Unread : uint8_t { kept, discarded };

    TerminalGuard(int descriptor, Unread unread);
    TerminalGuard(const TerminalGuard&) = delete;
    TerminalGuard& operator=(const TerminalGuard&) = delete;
    ~TerminalGuard();

private:
    bool is_in_force_ = false;
    std::vector<int> handled_;  // the signals
};

}  // namespace kerf
