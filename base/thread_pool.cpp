#include "base/thread_pool.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/os/machine.h"

namespace kerf {
namespace {

// Spins for some tens of microseconds, which covers the gap between the ops of a step, and then sleeps.
template <class T>
void await_change(const std::atomic<T>& value, T old) {
    for (int spin = 0; spin < 4000; ++spin) {
        if (value.load(std::memory_order_acquire) != old) return;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        asm volatile("isb");
#endif
    }
    value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
    try {
        for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
        // They are not pinned one to a CPU, so that pools which run side by side can still spread out.
        if (const std::vector<int> cpus = threads > 1 ? preferred_cpus() : std::vector<int>();
            threads <= std::ssize(cpus))
            for (std::thread& worker : workers_) keep_to_cpus(worker, cpus);
    } catch (const std::system_error& error) {
        stop();
        throw Error(Status::out_of_memory, "cannot start {} threads ({}); ask for fewer", threads, error.what());
    } catch (...) {
        stop();
        throw;
    }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
    stopping_ = true;
    ++job_;
    job_.notify_all();
    for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::for_each(int count, const Task& task) {
    if (workers_.empty() || count <= 1) {
        for (int index = 0; index < count; ++index) task(index, 0);
        return;
    }
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    ++job_;
    job_.notify_all();
    take_tasks(0);
    while (const int left = unfinished_.load()) await_change(unfinished_, left);
    if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::for_each_in_shares(int count, const Task& task) {
    const int shares = threads();
    if (count <= shares || shares == 1) return for_each(count, task);
    for (int share = 0; share < shares; ++share) {
        shares_[share].next.store(static_cast<int>(int64_t{count} * share / shares), std::memory_order_relaxed);
        shares_[share].end = static_cast<int>(int64_t{count} * (share + 1) / shares);
    }
    for_each(shares, [this, &task](int /*index*/, int thread) {
        for (int turn = 0; turn < threads(); ++turn) {
            Share& share = shares_[(thread + turn) % threads()];
            // Reading first leaves a finished share's line in every cache.
            while (share.next.load(std::memory_order_relaxed) < share.end && !failed_)
                if (const int index = share.next++; index < share.end) task(index, thread);
        }
    });
}

void ThreadPool::work(int thread) {
    for (uint32_t seen = 0; !stopping_; take_tasks(thread)) {
        await_change(job_, seen);
        seen = job_;
    }
}

void ThreadPool::take_tasks(int thread) {
    // A successful claim keeps the job unfinished, so task_ and count_ cannot change under it.
    for (int left = 0; (left = unclaimed_.fetch_sub(1)) > 0;) {
        try {
            if (!failed_) (*task_)(count_ - left, thread);
        } catch (...) {
            if (!failed_.exchange(true)) failure_ = std::current_exception();
        }
        if (--unfinished_ == 0) unfinished_.notify_one();
    }
}

}  // namespace kerf
