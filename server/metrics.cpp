#include "server/metrics.h"

#include <algorithm>

namespace kerf::server {
namespace {

double seconds_since(Clock::time_point then) { return std::chrono::duration<double>(Clock::now() - then).count(); }

}  // namespace

void Histogram::observe(double value, int times) {
    counts[std::ranges::lower_bound(bounds, value) - bounds.begin()] += times;
    sum += value * times;
}

Metrics::Meter::Meter(Metrics& metrics, const std::string& model, size_t replies, Clock::time_point arrival)
    : mutex_(metrics.mutex_), tally_(metrics.tally_of(model)), arrival_(arrival), seen_(replies) {}

void Metrics::Meter::add(size_t reply, const Progress& progress) {
    Seen& seen = seen_[reply];
    const GenerationStats &stats = progress.stats, &before = seen.stats;
    const std::lock_guard lock(mutex_);
    if (!seen.prompt_done) {
        tally_.queue_time.observe(seconds_since(submission_));
        tally_.prompt_tokens += stats.prompt;
        tally_.reused_tokens += stats.reused;
        seen.prompt_done = stats.reused;
    }
    if (progress.prompt_done > seen.prompt_done) {
        tally_.prefilled_tokens += *progress.prompt_done - *seen.prompt_done;
        seen.prompt_done = progress.prompt_done;
    }
    if (before.generated == 0 && stats.generated > 0) tally_.first_token_time.observe(seconds_since(arrival_));
    // By the engine's clock, so that a slow client does not show. Rounds that brought no text come with the next.
    if (const int rounds = stats.rounds - before.rounds; rounds > 0) {
        tally_.round_time.observe((stats.generation_seconds - before.generation_seconds) / rounds, rounds);
        tally_.draft_rounds += std::min(rounds, stats.drafted - before.drafted);
    }
    tally_.prefill_seconds += stats.prompt_seconds - before.prompt_seconds;
    tally_.generated_tokens += stats.generated - before.generated;
    tally_.drafted_tokens += stats.drafted - before.drafted;
    tally_.accepted_tokens += stats.accepted - before.accepted;
    tally_.preemptions += stats.preemptions - before.preemptions;
    seen.stats = stats;
    seen.has_ended = progress.finish != Finish::not_yet;
    if (seen.has_ended) add_ending(progress);
}

void Metrics::Meter::add_ending(const Progress& progress) {
    const GenerationStats& stats = progress.stats;
    ++tally_.endings[progress.finish == Finish::stop || progress.finish == Finish::tool_calls ? "stop" : "length"];
    tally_.whole_time.observe(seconds_since(arrival_));
    tally_.prefill_time.observe(stats.prompt_seconds);
    tally_.decode_time.observe(stats.generation_seconds);
    if (stats.generated > 1) tally_.time_per_token.observe(stats.generation_seconds / (stats.generated - 1));
    tally_.prompt_length.observe(stats.prompt);
    tally_.reply_length.observe(stats.generated);
}

void Metrics::Meter::break_off(const std::string& reason) {
    const std::lock_guard lock(mutex_);
    tally_.endings[reason] += std::ranges::count(seen_, false, &Seen::has_ended);
}

Tallies Metrics::tallies() const {
    const std::lock_guard lock(mutex_);
    return tallies_;
}

Tally& Metrics::tally_of(const std::string& model) {
    const std::lock_guard lock(mutex_);
    return tallies_[model];
}

}  // namespace kerf::server
