#include "server/scheduler.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace kerf::server {
namespace {

// While any reply is being decoded, prompts get only this part of a full step, so that its tokens keep coming.
constexpr int kInterleavedPart = 8;

Refusal shutting_down() { return {503, "the server is shutting down"}; }

template <class T>
void move_to_end(std::vector<T>& from, std::vector<T>& to) {
    std::ranges::move(from, std::back_inserter(to));
}

}  // namespace

void Inbox::post(Progress progress) {
    {
        const std::lock_guard lock(mutex_);
        move_to_end(progress.events, progress_.events);
        move_to_end(progress.logprobs, progress_.logprobs);
        progress_.finish = progress.finish;
        progress_.stats = progress.stats;
        progress_.failure = std::move(progress.failure);
    }
    filled_.set();
}

Progress Inbox::take() {
    filled_.reset();
    const std::lock_guard lock(mutex_);
    return std::exchange(progress_, {});
}

std::vector<int> share_tokens(const std::vector<int>& wanted, int budget) {
    std::vector<int> order(wanted.size()), shares(wanted.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int index) { return wanted[index]; });
    int takers = static_cast<int>(wanted.size());
    for (const int index : order) budget -= shares[index] = std::min(wanted[index], budget / takers--);
    return shares;
}

Scheduler::Scheduler(Engine& engine, const Language& language, int queue_length)
    : engine_(engine),
      language_(language),
      capacity_(engine.slots() + queue_length),
      slots_(engine.slots()),
      last_start_(engine.slots()),
      thread_([this] { work(); }) {}

void Scheduler::refuse_if_full() {
    if (stopping_) throw shutting_down();
    forget_abandoned();
    if (running_ + std::ssize(queue_) >= capacity_)
        throw Refusal(429,
                      text("the server is busy with {} requests; try again, or raise --parallel or --queue", capacity_),
                      "", "rate_limit_exceeded");
}

void Scheduler::check_room() {
    const std::lock_guard lock(mutex_);
    refuse_if_full();
}

std::shared_ptr<Inbox> Scheduler::submit(Task task) {
    auto inbox = std::make_shared<Inbox>();
    const std::lock_guard lock(mutex_);
    refuse_if_full();
    queue_.push_back({std::move(task), inbox});
    changed_.notify_one();
    return inbox;
}

Scheduler::Load Scheduler::load() {
    const std::lock_guard lock(mutex_);
    forget_abandoned();
    return {running_, static_cast<int>(queue_.size()), fault_};
}

void Scheduler::stop() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) thread_.join();
}

void Scheduler::forget_abandoned() {
    std::erase_if(queue_, [](const Job& job) { return job.inbox.expired(); });
}

void Scheduler::work() {
    const auto fail_running = [this](const Refusal& failure) {
        for (int slot = 0; slot < engine_.slots(); ++slot)
            if (slots_[slot]) report(slot, {.failure = failure});
    };
    while (admit()) {
        std::string fault;
        try {
            step();
        } catch (const std::exception& error) {  // the device's, not any one request's
            if (stopping_) break;
            fault = error.what();
            fail_running({500, fault});
        }
        const std::lock_guard lock(mutex_);
        fault_ = fault;
    }
    fail_running(shutting_down());
    const std::lock_guard lock(mutex_);
    for (const Job& job : queue_)
        if (const auto inbox = job.inbox.lock()) inbox->post({.failure = shutting_down()});
}

// Frees the slots of abandoned tasks, fills the free ones, and waits until one is in use. False if it is time to stop.
bool Scheduler::admit() {
    for (int slot = 0; slot < engine_.slots(); ++slot)
        if (slots_[slot] && slots_[slot]->inbox.expired()) report(slot, {.finish = Finish::stop});
    while (true) {
        std::unique_lock lock(mutex_);
        forget_abandoned();
        changed_.wait(lock, [this] { return stopping_ || running_ || !queue_.empty(); });
        if (stopping_) return false;
        if (running_ == engine_.slots()) return true;
        const auto first = std::ranges::find_if_not(queue_, [this](const Job& job) { return gains_by_waiting(job); });
        if (first == queue_.end()) return true;
        Job next = std::move(*first);
        queue_.erase(first);
        ++running_;
        lock.unlock();

        const int slot = free_slot_for(next.task.prompt.tokens);
        last_start_[slot] = ++starts_;
        Job& job = slots_[slot].emplace(std::move(next));
        try {
            job.generation = std::make_unique<Generation>(engine_, slot, language_, std::move(job.task.prompt),
                                                          std::move(job.task.parser), job.task.options);
            if (const Finish finish = job.generation->finish(); finish != Finish::not_yet)
                report(slot, {.finish = finish, .stats = job.generation->stats()});
        } catch (const std::exception& error) {
            report(slot, {.failure = Refusal::from(error)});
        }
    }
}

// Requests that fan out over one long beginning would otherwise each compute it.
bool Scheduler::gains_by_waiting(const Job& job) const {
    return std::ranges::any_of(slots_, [&](const std::optional<Job>& running) {
        return running && running->generation->shared_ahead(job.task.prompt.tokens) >= kPageTokens;
    });
}

// The slot whose conversation the prompt continues, if there is one, and else the one that has been idle longest.
int Scheduler::free_slot_for(const std::vector<int>& prompt) const {
    int best = -1;
    std::pair<ptrdiff_t, uint64_t> best_rank;
    for (int slot = 0; slot < engine_.slots(); ++slot) {
        if (slots_[slot]) continue;
        const std::span<const int> held = engine_.tokens(slot);
        const ptrdiff_t shared = std::ranges::mismatch(held, prompt).in1 - held.begin();
        const bool continues = 2 * shared >= std::min(std::ssize(held), std::ssize(prompt));
        const std::pair rank(continues ? shared : 0, starts_ - last_start_[slot]);
        if (best >= 0 && rank <= best_rank) continue;
        best = slot;
        best_rank = rank;
    }
    return best;
}

// Every reply gets its next token, and the prompts share what is left of the step.
std::vector<Engine::Feed> Scheduler::next_feeds() const {
    std::vector<const Generation*> replying, reading;
    std::vector<int> unread;
    for (const std::optional<Job>& job : slots_) {
        if (!job) continue;
        const int left = job->generation->prompt_left();
        (left ? reading : replying).push_back(job->generation.get());
        if (left) unread.push_back(left);
    }
    std::vector<Engine::Feed> feeds;
    int budget = engine_.step_tokens();
    for (const Generation* generation : replying) {
        feeds.push_back(generation->next_feed(engine_.step_tokens() / engine_.slots()));
        budget -= static_cast<int>(feeds.back().tokens.size());
    }
    if (!replying.empty())
        budget = std::min(budget, std::max(engine_.step_tokens() / kInterleavedPart, engine_.slots()));
    const std::vector<int> shares = share_tokens(unread, budget);
    for (size_t i = 0; i < reading.size(); ++i) feeds.push_back(reading[i]->next_feed(shares[i]));
    return feeds;
}

void Scheduler::step() {
    const std::vector<Engine::Feed> feeds = engine_.advance_images(next_feeds(), &stopping_);
    if (feeds.empty()) return;
    const std::vector<int> drawn = engine_.unchecked_step(feeds, &stopping_);
    const bool wants_logits = std::ranges::any_of(
        feeds, [&](const Engine::Feed& feed) { return feed.outputs && slots_[feed.slot]->task.top_logprobs; });
    const std::vector<float> logits = wants_logits ? engine_.unchecked_logits() : std::vector<float>();
    const size_t width = wants_logits ? engine_.vocabulary() : 0;
    size_t row = 0;
    for (const Engine::Feed& feed : feeds) {
        try {
            if (feed.outputs) {
                advance(feed, drawn[row], std::span(logits).subspan(row * width, width));
            } else {
                advance(feed, std::nullopt, {});
            }
        } catch (const std::exception& error) {
            report(feed.slot, {.failure = Refusal::from(error)});
        }
        row += feed.outputs;
    }
}

void Scheduler::advance(const Engine::Feed& feed, std::optional<int> drawn, std::span<const float> logits) {
    if (drawn == kNonFiniteLogits) engine_.report_non_finite();
    Job& job = *slots_[feed.slot];
    Progress progress{.events = job.generation->advance(feed, drawn)};
    if (!drawn) return;
    progress.finish = job.generation->finish();
    progress.stats = job.generation->stats();

    const GenerationOptions& options = job.task.options;
    if (job.task.top_logprobs && (options.ignore_stop_tokens || !language_.is_stop(*drawn))) {
        const size_t drawable = std::min<size_t>(logits.size(), options.sampling.vocabulary);
        progress.logprobs.push_back(logprobs_of(logits.first(drawable), *drawn, *job.task.top_logprobs));
    }
    const auto second_call = std::ranges::find_if(progress.events, [&](const ReplyEvent& event) {
        return job.task.one_call && event.kind == ReplyEvent::Kind::tool_call && ++job.calls == 2;
    });
    if (second_call != progress.events.end()) {
        progress.events.erase(second_call, progress.events.end());
        progress.finish = Finish::stop;
    }
    report(feed.slot, std::move(progress));
}

// A task that has ended leaves its slot first, so that a client who has the reply finds room for its next request.
void Scheduler::report(int slot, Progress progress) {
    const std::shared_ptr<Inbox> inbox = slots_[slot]->inbox.lock();
    if (progress.failure || progress.finish != Finish::not_yet) {
        slots_[slot].reset();
        const std::lock_guard lock(mutex_);
        --running_;
    }
    if (inbox) inbox->post(std::move(progress));
}

}  // namespace kerf::server
