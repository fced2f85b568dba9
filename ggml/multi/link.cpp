#include "ggml/multi/link.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/setting.h"
#include "base/thread_pool.h"
#include "base/waiting.h"
#include "ggml/graph/step.h"

namespace kerf {
namespace {

// The last route has nothing to make way for, so a busy machine gets its time.
constexpr std::chrono::milliseconds kLastProbeTime{30'000};

// Of a decode step and of a prefill, which may travel differently. Three rounds reuse even a double buffer.
constexpr size_t kProbeSizes[] = {2048, 2048, 2048, size_t{1} << 19, 7};

// A whole number of 14 bits, so that it crosses any link unrounded, and sums are exact in any order.
float pattern(int rank, size_t round, size_t index) {
    return static_cast<float>(mix_bits((index * std::size(kProbeSizes) + round) * kMaxRanks + rank) >> 50);
}

// A rank that gets a wrong sum goes on, or its peers would be left waiting. They may read `buffer` after it has thrown.
bool sums_are_right(Transport& transport, int rank, int ranks, std::span<float> buffer) {
    bool right = true;
    for (size_t round = 0; round < std::size(kProbeSizes); ++round) {
        const std::span<float> part = buffer.first(std::min(kProbeSizes[round], buffer.size()));
        std::vector<float> total(part.size()), expected(part.size());
        for (size_t i = 0; i < part.size(); ++i) {
            part[i] = pattern(rank, round, i);
            for (int peer = 0; peer < ranks; ++peer) expected[i] += pattern(peer, round, i);
        }
        transport.sum(rank, part, total);
        right &= total == expected;
    }
    return right;
}

// Throws what is wrong with the transport.
void probe(Transport& transport, int ranks, size_t largest, std::chrono::milliseconds patience) {
    std::vector buffers(ranks, std::vector<float>(std::min(largest, std::ranges::max(kProbeSizes))));
    std::atomic<int> finished = 0;
    std::atomic<bool> given_up = false, wrong = false;
    std::exception_ptr cause;
    const auto give_up = [&](const std::exception_ptr& why) {
        if (!given_up.exchange(true)) cause = why;
        transport.interrupt();
    };
    ThreadPool(ranks + 1).for_each(ranks + 1, [&](int rank, int /*thread*/) {
        try {
            if (rank < ranks) {
                if (!sums_are_right(transport, rank, ranks, buffers[rank])) wrong = true;
            } else if (!poll_until([&] { return finished == ranks; }, patience)) {
                throw Error(Status::device, "a test message did not arrive within {} ms", patience.count());
            }
        } catch (...) {
            give_up(std::current_exception());
        }
        ++finished;
    });
    if (cause) std::rethrow_exception(cause);
    if (wrong) throw Error(Status::device, "a test message arrived with wrong bytes");
}

}  // namespace

Link::Link(std::vector<Device> devices, int overlap_tokens)
    : devices_(std::move(devices)), overlap_tokens_(overlap_tokens) {
    KERF_ASSERT(ranks() > 1 && ranks() <= kMaxRanks);
}

Transport& Link::connect(const std::vector<Route>& routes) {
    if (transport_) return *transport_;
    std::vector<std::string> failures;
    for (const Route& route : routes) {
        try {
            std::unique_ptr<Transport> candidate = route.open();
            probe(*candidate, ranks(), route.largest, &route == &routes.back() ? kLastProbeTime : kProbeTime);
            candidate->confirm();
            transport_ = std::move(candidate);
        } catch (const Error& error) {
            failures.push_back(text("{} ({})", route.name, error.what()));
            continue;
        }
        if (!failures.empty())
            warning_ =
                text("{} exchange {}, because they cannot {}", names_of(devices_), route.name, join(failures, " or "));
        return *transport_;
    }
    throw Error(Status::device, "{} cannot exchange {}; try {}", names_of(devices_), join(failures, " or "),
                setting(Setting::split_mode, "layer"));
}

Transport& Link::transport() const {
    KERF_ASSERT(transport_ != nullptr);
    return *transport_;
}

}  // namespace kerf
