#include "base/os/bus_errors.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>

#include "base/os/bus_error_handler.h"

namespace kerf {

// The handler walks a list of these without a lock, so they are reused and never freed. A free one has `end` 0.
struct BusErrorGuard::Range {
    std::atomic<uintptr_t> begin = 0, end = 0;
    std::atomic<bool> faulted = false;
    Range* next = nullptr;
};

namespace {

using Range = BusErrorGuard::Range;

std::atomic<Range*> ranges = nullptr;
std::mutex changing;  // the list, and all below
int handlers = 0;
bool installed = false;
uintptr_t page_bytes = 0;
struct sigaction replaced {};

bool fill_with_zeros(char* address) {
    const auto at = reinterpret_cast<uintptr_t>(address);
    for (Range* range = ranges; range; range = range->next) {
        const uintptr_t end = range->end;
        if (at >= end || at < range->begin || end != range->end) continue;  // the last: it was reused meanwhile
        range->faulted = true;
        const uintptr_t within_page = at % page_bytes;
        return ::mmap(address - within_page, end - at + within_page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                      -1, 0) != MAP_FAILED;
    }
    return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
    const int interrupted_errno = errno;
    const bool from_kernel = info->si_code > 0;
    const bool mended = from_kernel && fill_with_zeros(static_cast<char*>(info->si_addr));
    errno = interrupted_errno;
    if (mended || (replaced.sa_handler == SIG_IGN && !from_kernel)) return;
    if (replaced.sa_handler == SIG_DFL || replaced.sa_handler == SIG_IGN) {
        ::sigaction(number, &replaced, nullptr);
        if (!from_kernel) std::raise(number);  // a fault comes again by itself
    } else if (replaced.sa_flags & SA_SIGINFO) {
        replaced.sa_sigaction(number, info, context);
    } else {
        replaced.sa_handler(number);
    }
}

void install_handler() {
    page_bytes = ::sysconf(_SC_PAGESIZE);
    struct sigaction action {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;  // Go's runtime requires the second of every handler in its process
    installed = ::sigaction(SIGBUS, &action, &replaced) == 0;
}

// If the host has put a handler on top of this one, that may pass signals on to it, so both stay.
void remove_handler() {
    struct sigaction current {};
    if (::sigaction(SIGBUS, nullptr, &current) != 0) return;
    if (current.sa_sigaction == on_bus_error) ::sigaction(SIGBUS, &replaced, nullptr);
    if (current.sa_sigaction == on_bus_error || current.sa_handler == replaced.sa_handler) installed = false;
}

}  // namespace

BusErrorHandler::BusErrorHandler() {
    const std::lock_guard lock(changing);
    ++handlers;
    if (!installed) install_handler();
}

BusErrorHandler::~BusErrorHandler() {
    const std::lock_guard lock(changing);
    if (--handlers == 0) remove_handler();
}

BusErrorGuard::BusErrorGuard(std::span<const uint8_t> mapping) {
    const std::lock_guard lock(changing);
    range_ = ranges;
    while (range_ && range_->end != 0) range_ = range_->next;
    if (!range_) {
        range_ = new Range{.next = ranges};
        ranges = range_;
    }
    range_->faulted = false;
    range_->begin = reinterpret_cast<uintptr_t>(mapping.data());
    range_->end = range_->begin + mapping.size();
}

BusErrorGuard::~BusErrorGuard() {
    const std::lock_guard lock(changing);
    range_->end = 0;
}

bool BusErrorGuard::has_faulted() const { return range_->faulted; }

}  // namespace kerf
