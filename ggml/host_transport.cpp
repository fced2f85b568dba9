#include "ggml/host_transport.h"

#include <algorithm>

#include "ggml/base/error.h"
#include "ggml/base/waiting.h"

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

void HostTransport::reset() {
    meetings_.fill(0);
    arrivals_ = 0;
    interrupted_ = false;
}

void HostTransport::share(int rank, std::span<const float> part, const std::function<void(Parts)>& read) {
    parts_[rank] = part;
    meet(rank);
    read(std::span(parts_).first(ranks_));
    meet(rank);
}

// No rank can come to a meeting before all have come to the last, so one counter serves them all.
void HostTransport::meet(int rank) {
    const uint64_t everyone = ++meetings_[rank] * ranks_;
    ++arrivals_;
    if (!poll_until([&] { return arrivals_ >= everyone || interrupted_; }, patience_))
        throw Error(Status::device, "one of the split's devices has not answered for {} s", patience_.count() / 1000);
    if (arrivals_ < everyone) throw Error(Status::device, "another of the split's devices has failed");
}

}  // namespace kerf
