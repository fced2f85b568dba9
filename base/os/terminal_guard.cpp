#include "base/os/terminal_guard.h"

#include <termios.h>
#include <unistd.h>

#include <csignal>

namespace kerf {
namespace {

termios found_mode;

void restore_and_end(int signal) {
    ::tcsetattr(STDIN_FILENO, TCSANOW, &found_mode);
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

}  // namespace

TerminalGuard::TerminalGuard() {
    if (::tcgetattr(STDIN_FILENO, &found_mode) != 0) return;
    for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGPIPE}) {
        struct sigaction current = {};
        if (::sigaction(signal, nullptr, &current) != 0 || current.sa_handler != SIG_DFL) continue;
        handled_.push_back(signal);
        std::signal(signal, restore_and_end);
    }
}

TerminalGuard::~TerminalGuard() {
    for (const int signal : handled_) std::signal(signal, SIG_DFL);
}

}  // namespace kerf
