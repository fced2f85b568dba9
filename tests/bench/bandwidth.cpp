// How fast some threads can read this machine's memory, in GB/s: the best of several ways to do nothing else.
//
//   bandwidth_bench THREADS
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/os/host_memory.h"
#include "base/thread_pool.h"

namespace {

constexpr size_t kBytes = size_t{1} << 30, kLine = 64;
constexpr int kPasses = 3;

// A load from each cache line brings all of it. The range is read as `streams` parts, side by side.
void read_lines(const volatile uint8_t* first, size_t bytes, size_t streams, size_t ahead) {
    const size_t part = bytes / streams - kLine;  // so that the streams do not share cache sets
    for (size_t at = 0; at + ahead < part; at += kLine) {
        for (const volatile uint8_t* line = first + at; line < first + streams * part; line += part) {
            if (ahead) __builtin_prefetch(const_cast<const uint8_t*>(line + ahead));
            [[maybe_unused]] const uint8_t byte = *line;
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    const int threads = argc == 2 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 0;
    if (threads < 1 || threads > 1024) {
        std::fprintf(stderr, "usage: %s THREADS\n", argv[0]);
        return 2;
    }
    kerf::ThreadPool pool(threads);
    const kerf::HostMemory memory(kBytes);
    const size_t share = kBytes / threads / 4096 * 4096;
    pool.for_each(threads, [&](int index, int) { std::memset(memory.data() + index * share, 1, share); });

    double best = 0;
    for (const size_t streams : {1, 2, 4, 8, 16}) {
        for (const size_t ahead : {0, 512, 2048}) {
            const auto start = std::chrono::steady_clock::now();
            for (int pass = 0; pass < kPasses; ++pass)
                pool.for_each(
                    threads, [&](int index, int) { read_lines(memory.data() + index * share, share, streams, ahead); });
            const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
            const double rate = 1e-9 * kPasses * static_cast<double>(share * threads) / seconds.count();
            std::fprintf(stderr, "%2zu streams a thread, prefetched %4zu bytes ahead: %.1f\n", streams, ahead, rate);
            best = std::max(best, rate);
        }
    }
    std::printf("%.1f\n", best);
}
