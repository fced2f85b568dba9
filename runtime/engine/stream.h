// Carries a request's progress from the engine's thread to its caller's.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "runtime/engine/request.h"

namespace kerf {

// The queue has no bound but the context, so the engine never waits for a caller.
class Channel {
public:
    explicit Channel(std::function<void()> on_progress) : on_progress_(std::move(on_progress)) {}

    void post(Progress progress);
    void fail(const std::exception_ptr& failure) noexcept;

    // The oldest progress, waiting up to `patience` for one. Throws the failure once all before it has been taken.
    std::optional<Progress> take(std::chrono::milliseconds patience);

private:
    void notify();

    const std::function<void()> on_progress_;
    std::mutex mutex_;
    std::condition_variable posted_;
    std::deque<Progress> queue_;
    std::exception_ptr failure_;
};

// The caller's end. Destroying it cancels the request. It must not outlive the engine.
class Stream {
public:
    Stream(std::shared_ptr<Channel> channel, std::function<void()> cancel)
        : channel_(std::move(channel)), cancel_(std::move(cancel)) {}
    Stream(Stream&&) = default;
    ~Stream();

    // The next progress, if there is any by now. Throws what made the request fail.
    std::optional<Progress> poll() { return channel_->take({}); }

    // Tells the listener of the whole reply, on this thread.
    ReplyOutcome drain(const ReplyListener& listener = {});

private:
    std::shared_ptr<Channel> channel_;
    std::function<void()> cancel_;
};

}  // namespace kerf
