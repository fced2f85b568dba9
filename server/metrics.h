// Counting what the replies of each model take and give.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "runtime/engine/request.h"
#include "server/http/connection.h"

namespace kerf::server {

struct Histogram {
    std::span<const double> bounds;                                         // the buckets' upper ones, ascending
    std::vector<int64_t> counts = std::vector<int64_t>(bounds.size() + 1);  // in each, and beyond the last
    double sum = 0;

    void observe(double value, int times = 1);
};

// Of one model, since the server started.
struct Tally {
    // A fast card takes a millisecond or two for a token, and a CPU may take an hour for a prompt.
    static constexpr std::array kSeconds = {0.001, 0.002, 0.005, 0.01, 0.015, 0.025, 0.05,  0.075,
                                            0.1,   0.25,  0.5,   0.75, 1.0,   2.5,   5.0,   7.5,
                                            10.0,  20.0,  40.0,  80.0, 160.0, 640.0, 2560.0};
    static constexpr std::array kTokens = {1.0, 2.0, 5.0, 1e1, 2e1, 5e1, 1e2, 2e2, 5e2, 1e3,
                                           2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6};

    int64_t prompt_tokens = 0;  // of the replies that have been admitted
    int64_t reused_tokens = 0, prefilled_tokens = 0, generated_tokens = 0;
    int64_t draft_rounds = 0, drafted_tokens = 0, accepted_tokens = 0;
    int64_t preemptions = 0;
    double prefill_seconds = 0;  // that `prefilled_tokens` took, summed over the replies
    std::map<std::string, int64_t> endings = {{"abort", 0}, {"error", 0}, {"length", 0}, {"stop", 0}};

    Histogram queue_time{kSeconds}, first_token_time{kSeconds}, round_time{kSeconds};

    // Of the replies that have ended by themselves.
    Histogram whole_time{kSeconds}, prefill_time{kSeconds}, decode_time{kSeconds}, time_per_token{kSeconds};
    Histogram prompt_length{kTokens}, reply_length{kTokens};
};

using Tallies = std::map<std::string, Tally>;  // by the model's name

// Any number of threads may use one at once.
class Metrics {
public:
    // Follows the replies of one request, from just after they were submitted.
    class Meter {
    public:
        Meter(Metrics& metrics, const std::string& model, size_t replies, Clock::time_point arrival);

        void add(size_t reply, const Progress& progress);

        // For those that have not ended: "abort" or "error".
        void break_off(const std::string& reason);

    private:
        struct Seen {
            GenerationStats stats;
            std::optional<int> prompt_done;  // nothing until it is admitted
            bool has_ended = false;
        };

        void add_ending(const Progress& progress);

        std::mutex& mutex_;
        Tally& tally_;
        const Clock::time_point arrival_, submission_ = Clock::now();
        std::vector<Seen> seen_;
    };

    Tallies tallies() const;

private:
    Tally& tally_of(const std::string& model);

    mutable std::mutex mutex_;
    Tallies tallies_;
};

}  // namespace kerf::server
