#include "base/os/terminal_guard.h"

#include <termios.h>
#include <unistd.h>

#include <csignal>

namespace kerf {
namespace {

int guarded = -1;
termios found_mode;
bool discards_keys = false;

void restore() {
    if (discards_keys) ::tcflush(guarded, TCIFLUSH);
    ::tcsetattr(guarded, TCSANOW, &found_mode);
}

void restore_and_end(int signal) {
    restore();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

}  // namespace

TerminalGuard::TerminalGuard(int descriptor, Unread unread) {
    if (guarded >= 0 || ::tcgetpgrp(descriptor) != ::getpgrp() || ::tcgetattr(descriptor, &found_mode) != 0) return;
    is_in_force_ = true;
    guarded = descriptor;
    discards_keys = unread == Unread::discarded;
    for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGPIPE}) {
        struct sigaction current = {};
        if (::sigaction(signal, nullptr, &current) != 0 || current.sa_handler != SIG_DFL) continue;
        handled_.push_back(signal);
        std::signal(signal, restore_and_end);
    }
    termios silent = found_mode;
    silent.c_lflag &= ~(ECHO | ECHONL);
    ::tcsetattr(descriptor, TCSANOW, &silent);
}

TerminalGuard::~TerminalGuard() {
    if (!is_in_force_) return;
    restore();
    for (const int signal : handled_) std::signal(signal, SIG_DFL);
    guarded = -1;
}

}  // namespace kerf
