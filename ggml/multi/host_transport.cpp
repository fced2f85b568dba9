#include "ggml/multi/host_transport.h"

#include <algorithm>

#include "base/error.h"

namespace kerf {

HostTransport& HostTransport::of(Link& link) {
    constexpr size_t kProbed = 64;  // every size takes the same path
    const auto open = [&] { return std::make_unique<HostTransport>(link.ranks()); };
    auto* transport = dynamic_cast<HostTransport*>(&link.connect({{"in host memory", kProbed, open}}));
    KERF_ASSERT(transport != nullptr);
    return *transport;
}

void HostTransport::sum(int rank, std::span<const float> part, std::span<float> total) {
    share(rank, part, [&](Parts parts) {
        std::ranges::fill(total, 0.0F);
        for (const std::span<const float> each : parts)
            for (size_t i = 0; i < each.size(); ++i) total[i] += each[i];
    });
}

void HostTransport::interrupt() noexcept {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    changed_.notify_all();
}

void HostTransport::reset() {
    arrived_ = 0;
    interrupted_ = false;
}

void HostTransport::share(int rank, std::span<const float> part, const std::function<void(Parts)>& read) {
    parts_[rank] = part;
    meet(rank);
    read(std::span(parts_).first(ranks_));
    meet(rank);
}

// Spins for about as long as waking would take. The sleep is counted in slices, so that time for which the process was
// suspended does not use it up.
void HostTransport::meet(int rank) {
    constexpr std::chrono::microseconds kSpin{30};
    constexpr std::chrono::milliseconds kSlice{100};
    std::unique_lock lock(mutex_);
    const uint64_t meeting = meetings_;
    if (++arrived_ == ranks_) {
        arrived_ = 0;
        ++meetings_;
        changed_.notify_all();
    }
    lock.unlock();
    for (const auto until = std::chrono::steady_clock::now() + kSpin; std::chrono::steady_clock::now() < until;)
        if (meetings_ != meeting) return;

    lock.lock();
    const auto is_over = [&] { return meetings_ != meeting || interrupted_; };
    for (auto left = patience_; !changed_.wait_for(lock, kSlice, is_over);)
        if ((left -= kSlice).count() <= 0)
            throw Error(Status::device, "a peer of rank {} has not answered for {} s", rank, patience_.count() / 1000);
    if (meetings_ == meeting) throw Error(Status::device, "another of the split's devices has failed");
}

}  // namespace kerf
