#include "runtime/engine/scheduler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/cancel.h"

namespace kerf {
namespace {

// While any reply is being decoded, prompts get only this part of a full step, so that its tokens keep coming.
constexpr int kInterleavedPart = 8;

constexpr std::chrono::milliseconds kCancelInterval{10};

bool are_finite(std::span<const float> logits) {
    return std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); });
}

}  // namespace

std::vector<int> share_tokens(const std::vector<int>& wanted, int budget) {
    std::vector<int> order(wanted.size()), shares(wanted.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int index) { return std::pair(wanted[index], index); });
    int takers = static_cast<int>(wanted.size());
    for (const int index : order) {
        shares[index] = std::min(wanted[index], budget / takers);
        budget -= shares[index];
        --takers;
    }
    return shares;
}

Scheduler::Scheduler(Stepper& stepper, PrefixCache& cache, Speculator& speculator, int parallel, bool interruptible)
    : stepper_(stepper),
      cache_(cache),
      speculator_(speculator),
      parallel_(parallel),
      interruptible_(interruptible),
      stopped_(std::make_exception_ptr(Error(Status::cancelled, "the model is shutting down"))),
      by_slot_(stepper.program().capacity().slots) {
    try {
        thread_ = std::thread([this] { work(); });
    } catch (const std::system_error& error) {
        throw Error(Status::out_of_memory, "cannot start the engine's thread: {}", error.what());
    }
}

Stream Scheduler::submit(Request request, const Language* language) {
    const auto ticket = std::make_shared<Ticket>(std::move(request.on_progress));
    Jobs job;
    job.push_back({{std::move(request), language, stepper_.program().capacity().context}, ticket});
    std::function<void()> on_leaving = [this, ticket] { cancel(*ticket); };

    const std::lock_guard lock(mutex_);
    if (stopping_) std::rethrow_exception(stopped_);
    job.front().arrival = arrivals_++;
    arrived_.splice(arrived_.end(), job);
    ++in_phase_[waiting];
    needs_attention_ = true;
    changed_.notify_all();
    return {ticket, std::move(on_leaving)};
}

Scheduler::Load Scheduler::load() {
    const std::lock_guard lock(mutex_);
    return {.running = in_phase_[running],
            .waiting = in_phase_[waiting],
            .fault = fault_,
            .held_pages = held_pages_,
            .kept_pages = kept_pages_};
}

void Scheduler::stop() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
        needs_attention_ = break_step_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
}

void Scheduler::set_phase(Ticket& ticket, Phase phase) noexcept {
    const std::lock_guard lock(mutex_);
    if (ticket.phase == ended) return;
    --in_phase_[std::exchange(ticket.phase, phase)];
    if (phase != ended) ++in_phase_[phase];
    needs_attention_ = true;
    if (breakable_ && in_phase_[running] == 0) break_step_ = true;
}

void Scheduler::cancel(Ticket& ticket) { set_phase(ticket, ended); }

void Scheduler::add_holds(int count) noexcept {
    const std::lock_guard lock(mutex_);
    holds_ += count;
    needs_attention_ = true;
    changed_.notify_all();
}

void Scheduler::set_breakable(bool breakable) {
    const std::lock_guard lock(mutex_);
    breakable_ = breakable;
    break_step_ = stopping_ || (breakable && in_phase_[running] == 0);
}

Scheduler::Pause::Pause(Scheduler& scheduler, const std::atomic<bool>* cancel) : scheduler_(scheduler) {
    throw_if_cancelled(cancel);
    std::unique_lock lock(scheduler.mutex_);
    ++scheduler.pauses_;
    scheduler.needs_attention_ = true;
    while (
        !scheduler.changed_.wait_for(lock, kCancelInterval, [&] { return scheduler.resting_ && !scheduler.paused_; })) {
        if (!cancel || !*cancel) continue;
        --scheduler.pauses_;
        scheduler.changed_.notify_all();
        throw Error(Status::cancelled, "cancelled");
    }
    scheduler.paused_ = true;
}

Scheduler::Pause::~Pause() {
    const std::lock_guard lock(scheduler_.mutex_);
    scheduler_.paused_ = false;
    --scheduler_.pauses_;
    scheduler_.changed_.notify_all();
}

void Scheduler::work() {
    while (true) {
        try {
            if (needs_attention_ || running_.empty()) {
                emit();
                sweep();
                count_pages();
                if (!await_work()) break;
                sweep();
                if (admitting_) admit();
                emit();
                sweep();
            }
            reserve_pages();
            count_pages();
            if (!running_.empty()) step();
        } catch (...) {  // the device's failure or the host's, not that of any one request
            recover(std::current_exception());
        }
    }
    for (Jobs* jobs : {&running_, &waiting_})
        for (Job& job : *jobs) fail(job, stopped_);
    const std::lock_guard lock(mutex_);
    resting_ = true;
    changed_.notify_all();
}

// Rests while there is a pause or nothing to run, and takes in those that have arrived. False if it is time to stop.
bool Scheduler::await_work() {
    std::unique_lock lock(mutex_);
    resting_ = true;
    if (pauses_ > 0) changed_.notify_all();
    changed_.wait(lock, [this] {
        if (pauses_ > 0) return false;
        return stopping_ || !running_.empty() || (holds_ == 0 && !(arrived_.empty() && waiting_.empty()));
    });
    admitting_ = holds_ == 0;
    resting_ = false;
    needs_attention_ = false;
    waiting_.splice(waiting_.end(), arrived_);
    return !stopping_;
}

// Removes the requests that have ended or been cancelled.
void Scheduler::sweep() {
    {
        const std::lock_guard lock(mutex_);
        for (Jobs* jobs : {&running_, &waiting_})
            for (Job& job : *jobs) job.over = job.ticket->phase == ended;
    }
    for (Job& job : running_)
        if (job.over) release(job);
    for (Jobs* jobs : {&running_, &waiting_}) jobs->remove_if([](const Job& job) { return job.over; });
}

void Scheduler::count_pages() {
    const PagePool& pool = cache_.pages();
    held_pages_.store(pool.size() - pool.unheld_count(), std::memory_order_relaxed);
    kept_pages_.store(pool.unheld_count() - pool.free_count(), std::memory_order_relaxed);
}

void Scheduler::release(Job& job) {
    speculator_.forget(job.generation.sequence().slot);
    cache_.release(job.generation.sequence(), job.slot_is_valid);
}

// A request that does not fit holds up those behind it, or a long prompt might never get its turn. Each running one is
// left a page to grow into, so that the newcomer is not set aside at once.
void Scheduler::admit() {
    const auto may_grow = [](const Job& job) { return job.generation.may_grow(); };
    for (auto next = waiting_.begin(); next != waiting_.end() && std::ssize(running_) < parallel_;) {
        const auto job = next++;
        if (gains_by_waiting(*job)) continue;
        const int headroom = running_.empty() ? 0 : std::ranges::count_if(running_, may_grow) + may_grow(*job);
        const auto younger = std::ranges::upper_bound(running_, job->arrival, {}, &Job::arrival);
        running_.splice(younger, waiting_, job);  // already, so that it fails if the cache does
        Generation& generation = job->generation;
        generation.begin_admission();
        if (!cache_.admit(generation.sequence(), generation.most_reused(), headroom)) {
            waiting_.splice(next, running_, job);
            return;
        }
        generation.admitted();
        set_phase(*job->ticket, running);
    }
}

// Requests that fan out over one long beginning would otherwise each compute it.
bool Scheduler::gains_by_waiting(const Job& job) {
    return std::ranges::any_of(running_, [&](Job& other) {
        return cache_.will_share(other.generation.sequence(), job.generation.sequence(), job.generation.most_reused());
    });
}

void Scheduler::reserve_pages() {
    const auto reserve = [this](Job& job) { return cache_.reserve(job.generation.sequence()); };
    if (std::ranges::all_of(running_, reserve)) return;
    emit();
    sweep();
    while (!std::ranges::all_of(running_, reserve)) {
        const auto youngest = std::prev(running_.end());
        release(*youngest);
        youngest->generation.preempted();
        set_phase(*youngest->ticket, waiting);
        waiting_.splice(std::ranges::upper_bound(waiting_, youngest->arrival, {}, &Job::arrival), running_, youngest);
    }
}

// Every reply gets its next token and its drafts, and the prompts share what is left of the step.
void Scheduler::plan_step() {
    const Capacity& capacity = stepper_.program().capacity();
    std::vector<Generation*> reading;
    std::vector<int> unread;
    for (Job& job : running_) {
        Generation& generation = job.generation;
        by_slot_[generation.sequence().slot] = &job;
        if (const auto history = generation.take_new_history(stepper_.vocabulary()))
            stepper_.program().write_history(generation.sequence().slot, *history);
        if (!generation.is_reading()) continue;
        reading.push_back(&generation);
        unread.push_back(generation.unread());
    }
    plan_replies();
    decoding_only_ = reading.empty();
    if (decoding_only_) return;

    // Each prompt is sure of one output. A prompt that is being scored may take those that are to spare.
    int budget = capacity.tokens, spare_outputs = capacity.outputs - static_cast<int>(reading.size());
    for (const Feed& feed : feeds_) {
        budget -= static_cast<int>(feed.tokens.size());
        spare_outputs -= feed.outputs;
    }
    if (!feeds_.empty()) budget = std::min(budget, std::max(capacity.tokens / kInterleavedPart, parallel_));
    const std::vector<int> shares = share_tokens(unread, budget);
    for (size_t i = 0; i < reading.size(); ++i) {
        feeds_.push_back(reading[i]->next_feed(shares[i], 1 + spare_outputs));
        spare_outputs -= feeds_.back().outputs - 1;
    }
}

// Drafts take only pages that no running request holds, so nobody is pre-empted to make room for them.
void Scheduler::plan_replies() {
    const Capacity& capacity = stepper_.program().capacity();
    const int most_tokens = capacity.tokens / std::max(static_cast<int>(running_.size()), 1);
    rounds_.clear();
    for (Job& job : running_) {
        Generation& generation = job.generation;
        if (generation.is_reading()) continue;
        Sequence& sequence = generation.sequence();
        int room = std::min(generation.room_for_drafts(), speculator_.reach());
        if (!cache_.reserve(sequence, room))
            room = std::min(room, static_cast<int>(sequence.pages.size()) * kPageTokens - sequence.length());
        rounds_.push_back({.sequence = &sequence, .sampling = &generation.sampling(), .room = room});
    }
    speculator_.plan(rounds_, most_tokens - 1);
    feeds_.clear();
    for (const Round& round : rounds_) {
        feeds_.push_back(by_slot_[round.sequence->slot]->generation.next_feed(most_tokens, 1, round.drafts));
        feeds_.back().ahead = round.ahead;
        feeds_.back().guesses_common = round.guesses_common;
    }
}

// The tokens of a decode step are emitted while the device computes the next, so that it waits only for `accept` and
// `plan_step`. Any other step needs attention, which emits at once: a first token must not wait for a second.
void Scheduler::step() {
    plan_step();
    if (!decoding_only_) needs_attention_ = true;
    if (!launch()) return;
    emit();
    accept();
    if (!std::exchange(faulted_, false)) return;
    const std::lock_guard lock(mutex_);
    fault_ = nullptr;
}

// False if there is nothing to collect. A decode step is soon over, so it is never broken off.
bool Scheduler::launch() {
    if (decoding_only_) {
        stepper_.launch(feeds_);
        return true;
    }
    const std::atomic<bool>* flag = interruptible_ ? &break_step_ : nullptr;
    bool launching = false, launched = false;
    set_breakable(true);
    try {
        stepper_.advance_images(feeds_, flag);
        launching = !feeds_.empty();
        if (launching) stepper_.launch(feeds_, flag);
        launched = launching;
    } catch (const Error& error) {
        if (error.status() != Status::cancelled) throw;
        for (const Feed& feed : feeds_) by_slot_[feed.slot]->slot_is_valid = !launching;
    }
    set_breakable(false);
    return launched;
}

void Scheduler::accept() {
    std::span<const int> drawn = stepper_.collect();
    const bool has_logits = std::ranges::any_of(
        feeds_, [this](const Feed& feed) { return feed.outputs && by_slot_[feed.slot]->generation.needs_logits(); });
    const std::vector<float> all_logits = has_logits ? stepper_.logits() : std::vector<float>();
    const size_t width = has_logits ? stepper_.vocabulary() : 0;
    size_t row = 0;
    kept_.clear();
    for (const Feed& feed : feeds_) {
        kept_.push_back(accept(*by_slot_[feed.slot], feed, drawn.subspan(row, feed.outputs),
                               std::span(all_logits).subspan(row * width, feed.outputs * width)));
        row += feed.outputs;
    }
    // Before any commit, which may take a snapshot.
    if (std::ranges::any_of(feeds_, [](const Feed& feed) { return feed.drafts > 0; })) stepper_.keep_drafts(kept_);
    for (size_t i = 0; i < feeds_.size(); ++i)
        if (Job& job = *by_slot_[feeds_[i].slot]; job.slot_is_valid)
            cache_.commit(job.generation.sequence(), feeds_[i].certain() + kept_[i]);
}

// Returns how many of the feed's drafts stay.
int Scheduler::accept(Job& job, const Feed& feed, std::span<const int> drawn, std::span<const float> logits) {
    // The sampler has checked the rows that it drew from.
    const size_t undrawn = drawn.empty() ? 0 : logits.size() / drawn.size() * (feed.outputs - feed.drafts - 1);
    job.slot_is_valid = std::ranges::count(drawn, kNonFiniteLogits) == 0 && are_finite(logits.first(undrawn));
    if (job.over) return 0;
    int kept = 0;
    try {
        if (!job.slot_is_valid) stepper_.report_non_finite();
        kept = job.generation.accept(feed, drawn, logits);
    } catch (...) {
        fail(job, std::current_exception());
    }
    if (job.generation.is_finished()) needs_attention_ = true;
    return kept;
}

// A request stops counting before its caller hears that it has ended, so that the caller finds room for its next.
void Scheduler::emit() {
    for (Job& job : running_) {
        if (job.over) continue;
        try {
            std::optional<Progress> progress = job.generation.progress();
            if (!progress) continue;
            job.over = job.generation.is_finished();
            if (job.over) set_phase(*job.ticket, ended);
            job.ticket->post(*std::move(progress));
        } catch (...) {
            fail(job, std::current_exception());
        }
    }
}

void Scheduler::fail(Job& job, const std::exception_ptr& failure) noexcept {
    job.over = true;
    set_phase(*job.ticket, ended);
    job.ticket->fail(failure);
}

void Scheduler::recover(const std::exception_ptr& failure) noexcept {
    {
        const std::lock_guard lock(mutex_);
        fault_ = failure;
        breakable_ = false;
    }
    faulted_ = true;
    needs_attention_ = true;
    for (Job& job : running_)
        if (!job.over) fail(job, failure);
    running_.clear();
    speculator_.clear();
    cache_.clear();
}

}  // namespace kerf
