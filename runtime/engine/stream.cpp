#include "runtime/engine/stream.h"

#include <algorithm>

namespace kerf {

void Channel::post(Progress progress) {
    {
        const std::lock_guard lock(mutex_);
        queue_.push_back(std::move(progress));
    }
    notify();
}

void Channel::fail(const std::exception_ptr& failure) noexcept {
    {
        const std::lock_guard lock(mutex_);
        failure_ = failure;
    }
    notify();
}

void Channel::notify() {
    posted_.notify_one();
    if (on_progress_) on_progress_();
}

std::optional<Progress> Channel::take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    const auto has_news = [this] { return !queue_.empty() || failure_; };
    if (patience.count() > 0 ? !posted_.wait_for(lock, patience, has_news) : !has_news()) return std::nullopt;
    if (queue_.empty()) std::rethrow_exception(failure_);
    Progress oldest = std::move(queue_.front());
    queue_.pop_front();
    return oldest;
}

Stream::~Stream() {
    if (channel_) cancel_();
}

ReplyOutcome Stream::drain(const ReplyListener& listener) {
    using namespace std::chrono_literals;
    const auto patience = listener.cancel ? 10ms : 1000ms;  // a signal handler may set the flag, and cannot notify
    ReplyOutcome outcome;
    bool listening = true;
    while (outcome.finish == Finish::not_yet) {
        if (!listening || (listener.cancel && *listener.cancel)) {
            cancel_();
            outcome.finish = Finish::cancelled;
            break;
        }
        std::optional<Progress> progress = channel_->take(patience);
        if (!progress) continue;
        outcome.finish = progress->finish;
        outcome.stats = progress->stats;
        if (listener.on_logprobs) std::ranges::for_each(progress->logprobs, listener.on_logprobs);
        std::ranges::move(progress->logprobs, std::back_inserter(outcome.logprobs));
        if (progress->prompt_done && listener.on_prompt)
            listener.on_prompt(*progress->prompt_done, outcome.stats.prompt);
        for (const ReplyEvent& event : progress->events) {
            outcome.reply.add(event);
            listening = listening && (!listener.on_event || listener.on_event(event));
        }
    }
    return outcome;
}

}  // namespace kerf
