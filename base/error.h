// The one exception type. The library reports every failure by throwing it, and never aborts or prints.
#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace kerf {

enum class Status {
    invalid_argument,  // the caller asked for something that makes no sense
    not_found,
    bad_file,     // damaged, truncated or self-contradicting
    unsupported,  // well formed, but not something kerf runs
    out_of_memory,
    context_full,
    io,
    network,
    device,
    cancelled,
    internal,  // a bug of ours
};

// The message says what went wrong, where, and what to try.
class Error : public std::runtime_error {
public:
    template <class... Args>
    Error(Status status, fmt::format_string<const Args&...> format, const Args&... args)
        : std::runtime_error(abridged(text(format, args...))), status_(status) {}

    Status status() const { return status_; }

private:
    Status status_;
};

}  // namespace kerf

// For our own invariants, never for input. It stays on in release builds.
#define KERF_ASSERT(condition)                                                                                      \
    ((condition) ? static_cast<void>(0)                                                                             \
                 : throw ::kerf::Error(::kerf::Status::internal, "internal error at {}:{}: {}", __FILE__, __LINE__, \
                                       #condition))
