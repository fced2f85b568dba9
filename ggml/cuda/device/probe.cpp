#include "ggml/cuda/device/probe.h"

#include <algorithm>
#include <chrono>

#include "ggml/cuda/device/api.h"

namespace kerf::cuda {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kReadBytes = 512 << 20;  // five times the largest L2
constexpr uint64_t kCopyBytes = 8 << 20;
constexpr std::string_view kDoing = "timing itself";

// The best of as many rounds as fit in `time`, and of three at least: an idle card and its link take a while to speed
// up. `work` puts a round into the stream, and returns how much it does.
template <class Work>
double best_rate(cudaStream_t stream, std::chrono::milliseconds time, Work work) {
    const OwnedEvent start = create_event(cudaEventDefault), stop = create_event(cudaEventDefault);
    const auto end = std::chrono::steady_clock::now() + time;
    double best = 0;
    for (int round = 0; round < 3 || std::chrono::steady_clock::now() < end; ++round) {
        check(cudaEventRecord(start.get(), stream), kDoing);
        const double amount = work();
        check(cudaGetLastError(), kDoing);
        check(cudaEventRecord(stop.get(), stream), kDoing);
        check(cudaEventSynchronize(stop.get()), kDoing);
        float milliseconds = 0;
        check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), kDoing);
        best = std::max(best, 1e3 * amount / milliseconds);
    }
    return best;
}

// In both directions at once, as an exchange uses it.
double time_link(cudaStream_t stream, uint8_t* memory) {
    const PinnedMemory host = allocate_pinned(2 * kCopyBytes);
    const OwnedStream other = create_stream();
    const OwnedEvent begun = create_event(), copied = create_event();
    return best_rate(stream, 30ms, [&] {
        check(cudaEventRecord(begun.get(), stream), kDoing);
        check(cudaStreamWaitEvent(other.get(), begun.get(), 0), kDoing);
        check(cudaMemcpyAsync(host.get(), memory, kCopyBytes, cudaMemcpyDefault, other.get()), kDoing);
        check(cudaEventRecord(copied.get(), other.get()), kDoing);
        check(cudaMemcpyAsync(memory + kCopyBytes, host.get() + kCopyBytes, kCopyBytes, cudaMemcpyDefault, stream),
              kDoing);
        check(cudaStreamWaitEvent(stream, copied.get(), 0), kDoing);
        return static_cast<double>(kCopyBytes);
    });
}

}  // namespace

Speeds time_card(const Device& card) {
    const DeviceMemory memory = allocate(kReadBytes, "timing");
    const OwnedStream owned = create_stream();
    const Stream stream{.handle = owned.get(), .device = card.index};
    check(cudaMemsetAsync(memory.get(), 0, kReadBytes, stream.handle), kDoing);
    const auto read = [&] {
        launch_read_probe(stream, card.multiprocessors, memory.get(), kReadBytes);
        return static_cast<double>(kReadBytes);
    };
    const auto multiply_adds = [&](bool int8) {
        return best_rate(stream.handle, 5ms,
                         [&] { return launch_mma_probe(stream, card.multiprocessors, int8, memory.get()); });
    };
    return {.memory = best_rate(stream.handle, 20ms, read),
            .f16 = multiply_adds(false),
            .int8 = multiply_adds(true),
            .link = time_link(stream.handle, memory.get()),
            .timed = true};
}

}  // namespace kerf::cuda
