// Reading a mapped file that has been cut short, or whose disk has failed, raises SIGBUS. This turns it into a flag.
#pragma once

#include <cstdint>
#include <span>

namespace kerf {

// While this and any BusErrorHandler exist, a bus error within `mapping` makes the rest of the mapping read as zeros,
// and the process goes on.
class BusErrorGuard {
public:
    explicit BusErrorGuard(std::span<const uint8_t> mapping);
    BusErrorGuard(const BusErrorGuard&) = delete;
    BusErrorGuard& operator=(const BusErrorGuard&) = delete;
    ~BusErrorGuard();

    bool has_faulted() const;

    struct Range;

private:
    Range* range_;
};

}  // namespace kerf
