// Persistent worker threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

namespace kerf {

// Workers spin briefly between jobs and then sleep. A job is complete when its tasks are, not when every worker has
// checked in, so a thread that the system has descheduled holds nobody up unless it had taken a task.
class ThreadPool {
public:
    using Task = std::function<void(int index, int thread)>;

    explicit ThreadPool(int threads);  // the caller counts as one
    ThreadPool(const ThreadPool&) = delete;
    ThreadPool& operator=(const ThreadPool&) = delete;
    ~ThreadPool();

    int threads() const { return static_cast<int>(workers_.size()) + 1; }

    // Runs task(0..count-1), handing indices out in order; the caller is thread 0. The first exception cancels the
    // tasks that have not begun and is rethrown. One job at a time: a task must not call this.
    void for_each(int count, const Task& task);

    // Like for_each, but each thread starts on a consecutive share of its own, and only then helps with the others'.
    // Tasks that walk through memory then leave each core one long stream, and seldom contend for a counter.
    void for_each_in_shares(int count, const Task& task);

private:
    struct alignas(64) Share {
        std::atomic<int> next;
        int end;
    };

    void work(int thread);
    void take_tasks(int thread);
    void stop();

    std::vector<std::thread> workers_;
    std::vector<Share> shares_;
    const Task* task_ = nullptr;
    int count_ = 0;
    std::exception_ptr failure_;
    std::atomic<bool> failed_{false}, stopping_{false};
    alignas(64) std::atomic<uint32_t> job_{0};
    alignas(64) std::atomic<int> unclaimed_{0};
    alignas(64) std::atomic<int> unfinished_{0};
};

}  // namespace kerf
