// The transport of ranks that compute on the host. They read each other's values in place, so it needs no buffer.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>

#include "ggml/multi/link.h"

namespace kerf {

class HostTransport final : public Transport {
public:
    // A peer is a thread of this process, which finishes or throws. But with the scalar kernels it may take minutes.
    static constexpr std::chrono::milliseconds kPatience = std::chrono::minutes(20);

    // The transport of a link between host devices, which is connected first if need be.
    static HostTransport& of(Link& link);

    explicit HostTransport(int ranks, std::chrono::milliseconds patience = kPatience)
        : ranks_(ranks), patience_(patience) {}

    // An empty `part` counts as zeros.
    void sum(int rank, std::span<const float> part, std::span<float> total) override;
    void interrupt() noexcept override;
    void reset() override;

    // Calls `read` with every rank's `part`. No rank returns until all have read.
    using Parts = std::span<const std::span<const float>>;
    void share(int rank, std::span<const float> part, const std::function<void(Parts)>& read);

    // Returns when every rank has called it as often.
    void meet(int rank);

private:
    const int ranks_;
    const std::chrono::milliseconds patience_;
    std::array<std::span<const float>, kMaxRanks> parts_;

    std::mutex mutex_;
    std::condition_variable changed_;
    int arrived_ = 0;                     // at the present meeting
    std::atomic<uint64_t> meetings_ = 0;  // that all have come to
    bool interrupted_ = false;
};

}  // namespace kerf
