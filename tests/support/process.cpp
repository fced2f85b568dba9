#include "tests/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/os/files.h"
#include "base/os/machine.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

constexpr int kSilenceMilliseconds = 120'000;  // after which a program at a terminal counts as hanging

// Everything is allocated before the fork, because the test may have other threads.
class Launcher {
public:
    explicit Launcher(Command command) : arguments_(std::move(command.arguments)) {
        for (const char* name : {"PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "KERF_CUDA_LIKE"})
            if (const auto value = environment(name)) command.variables.emplace(name, *value);
        for (const auto& [name, value] : command.variables) variables_.push_back(text("{}={}", name, value));
        for (std::string& argument : arguments_) argv_.push_back(argument.data());
        for (std::string& variable : variables_) envp_.push_back(variable.data());
        argv_.push_back(nullptr);
        envp_.push_back(nullptr);
    }

    [[noreturn]] void exec() const {
        std::signal(SIGINT, SIG_DFL);  // a shell's background jobs inherit it ignored
        ::execvpe(argv_[0], argv_.data(), envp_.data());
        ::_exit(127);
    }

private:
    Arguments arguments_, variables_;
    std::vector<char*> argv_, envp_;
};

int status_of(pid_t child) {
    int status = 0;
    if (child < 0 || ::waitpid(child, &status, 0) != child) throw Error(Status::io, "cannot run a program");
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool has_flags(int terminal, tcflag_t flags) {
    termios settings{};
    return ::tcgetattr(terminal, &settings) == 0 && (settings.c_lflag & flags) == flags;
}

// The line editor takes Ctrl-C as a key.
bool takes_interrupts(int terminal) {
    termios settings{};
    return ::tcgetattr(terminal, &settings) == 0 && settings.c_cc[VINTR] != _POSIX_VDISABLE;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
    return stream << "status " << outcome.status << "\nstdout: " << outcome.out << "\nstderr: " << outcome.err;
}

Outcome run(const Command& command, const std::string& input) {
    const TempFolder folder;
    const std::string streams[] = {folder.write("in", input), folder.write("out", ""), folder.write("err", "")};
    const Launcher launcher(command);
    const pid_t child = ::fork();
    if (child == 0) {
        for (int stream = 0; stream < 3; ++stream) ::dup2(::open(streams[stream].c_str(), O_RDWR | O_CLOEXEC), stream);
        launcher.exec();
    }
    return {status_of(child), read_file(streams[1]), read_file(streams[2])};
}

Background::Background(const Command& command) : log_(::memfd_create("log", MFD_CLOEXEC)) {
    const Launcher launcher(command);
    ::fcntl(log_, F_SETFL, O_APPEND);
    child_ = ::fork();
    if (child_ == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // for a test that crashes
        for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(log_, stream);
        launcher.exec();
    }
    if (child_ < 0) throw Error(Status::io, "cannot run a program");
}

Background::~Background() {
    if (child_ > 0) {
        ::kill(child_, SIGKILL);
        ::waitpid(child_, nullptr, 0);
    }
    ::close(log_);
}

std::string Background::await_line(std::string_view words) {
    std::string log;
    for (int waited = 0; waited < kSilenceMilliseconds; ++waited) {
        const bool ended = child_ < 0 || ::waitpid(child_, nullptr, WNOHANG) != 0;
        if (ended) child_ = -1;
        char buffer[4096];
        for (ssize_t size = 0; (size = ::pread(log_, buffer, sizeof buffer, std::ssize(log))) > 0;)
            log.append(buffer, size);
        const size_t start = log.find(words), end = log.find('\n', start);
        if (end != std::string::npos) return log.substr(start, end - start).substr(words.size());
        if (ended) break;
        ::usleep(1000);
    }
    throw Error(Status::io, "the program did not write '{}', but: {}", words, log);
}

int Background::stop(int signal) {
    if (child_ > 0) ::kill(child_, signal);
    return status_of(std::exchange(child_, -1));
}

Terminal::Terminal(const Command& command) {
    const Launcher launcher(command);
    const winsize size{.ws_row = 24, .ws_col = 80};
    child_ = ::forkpty(&master_, nullptr, nullptr, &size);
    if (child_ == 0) launcher.exec();
    if (child_ < 0) throw Error(Status::io, "cannot open a pseudo-terminal");
}

Terminal::~Terminal() {
    if (child_ > 0) {
        ::kill(child_, SIGKILL);
        ::waitpid(child_, nullptr, 0);
    }
    ::close(master_);
}

void Terminal::type(std::string_view keys) const {
    if (::write(master_, keys.data(), keys.size()) != std::ssize(keys)) throw Error(Status::io, "cannot type {}", keys);
}

void Terminal::send(int signal) const { ::kill(child_, signal); }

void Terminal::resize(unsigned short columns, unsigned short rows) const {
    const winsize size{.ws_row = rows, .ws_col = columns};
    if (::ioctl(master_, TIOCSWINSZ, &size) != 0) throw Error(Status::io, "cannot resize the terminal");
}

bool Terminal::read_more() {
    pollfd readable{master_, POLLIN};
    if (::poll(&readable, 1, kSilenceMilliseconds) != 1)
        throw Error(Status::io, "the program hangs after: {}", unread_);
    char buffer[256];
    const ssize_t size = ::read(master_, buffer, sizeof buffer);
    if (size > 0) unread_.append(buffer, size);
    return size > 0;
}

std::string Terminal::read_until(std::string_view words) {
    while (unread_.find(words) == std::string::npos)
        if (!read_more()) throw Error(Status::io, "the program ended before '{}', with: {}", words, unread_);
    std::string seen = unread_.substr(0, unread_.find(words) + words.size());
    unread_.erase(0, seen.size());
    return seen;
}

void Terminal::await_prompt(std::string_view prompt) {
    read_until(prompt);
    for (int waited = 0; takes_interrupts(master_); ++waited) {
        if (waited == kSilenceMilliseconds) throw Error(Status::io, "no line editor follows the prompt");
        ::usleep(1000);
    }
}

int Terminal::wait() {
    while (read_more()) {
    }
    return status_of(std::exchange(child_, -1));
}

bool Terminal::is_cooked() const { return has_flags(master_, ECHO | ICANON); }

}  // namespace kerf::test
