// What joins the ranks of a tensor split. Their graphs share one Link, to which their backend attaches a transport.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ggml/exec/device.h"

namespace kerf {

constexpr int kMaxRanks = 8;

// One way for all ranks to reach each other. A backend's subclass adds what its kernels need. Every wait in it is
// bounded: one that runs out, or is interrupted, makes that rank throw Status::device.
class Transport {
public:
    Transport() = default;
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;
    virtual ~Transport() = default;

    // total = the sum of all ranks' parts, which are in host memory but travel as those of an op::AllReduce do.
    // Every rank calls it at once, each on a thread of its own.
    virtual void sum(int rank, std::span<const float> part, std::span<float> total) = 0;

    // Makes every wait give up at once, now and until `reset`. Any thread may call it.
    virtual void interrupt() noexcept = 0;

    // It has passed the probe, and will be used.
    virtual void confirm() {}

    // Forgets a step that was broken off. No rank is running.
    virtual void reset() = 0;
};

class Link {
public:
    struct Route {
        std::string name;  // as in "they exchange ...": "peer to peer", "through host memory"
        size_t largest;    // the most floats that the probe may send at once
        std::function<std::unique_ptr<Transport>()> open;  // may throw an Error
    };

    // How long a probe may take if there is another route to fall back to.
    static constexpr std::chrono::milliseconds kProbeTime{1500};

    // Cards cut a step of `overlap_tokens` or more in two, and exchange one half while they compute the other.
    explicit Link(std::vector<Device> devices, int overlap_tokens = INT32_MAX);

    int overlap_tokens() const { return overlap_tokens_; }

    const std::vector<Device>& devices() const { return devices_; }  // by rank; a device may appear more than once
    int ranks() const { return static_cast<int>(devices_.size()); }

    // For each rank to call as it loads; they load one after another. The first call takes the first of `routes` that
    // opens and gives the right sums in time, or throws Status::device. Later calls return the same transport.
    Transport& connect(const std::vector<Route>& routes);

    Transport& transport() const;  // once connected

    // Why a preferred route is not used. Empty if the first one is.
    const std::string& warning() const { return warning_; }

private:
    std::vector<Device> devices_;
    int overlap_tokens_;
    std::unique_ptr<Transport> transport_;
    std::string warning_;
};

}  // namespace kerf
