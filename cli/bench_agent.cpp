#include "cli/bench_agent.h"

#include <algorithm>
#include <cmath>
#include <future>

namespace kerf::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kReplyHeader = 5;  // the tokens with which a template opens the assistant's turn
constexpr int kTaskPart = 24;    // of the opening

// The standard's distributions differ between libraries, and the traffic must not.
class Random {
public:
    explicit Random(uint64_t seed) : state_(mix_bits(seed)) {}

    int below(int bound) { return static_cast<int>(mix_bits(state_++) % bound); }

    // Uniform in the logarithm, since most results and replies are short.
    int length(int least, int most) {
        constexpr int kResolution = 1000;
        const double exponent = static_cast<double>(below(kResolution + 1)) / kResolution;
        return static_cast<int>(std::lround(least * std::pow(static_cast<double>(most) / least, exponent)));
    }

private:
    uint64_t state_;
};

// What a request adds to the chat before it, and what it generates. The first is the opening.
struct Round {
    int added, generated;
};

std::vector<Round> rounds_of(const AgentTraffic& traffic, int agent) {
    Random random(agent);
    std::vector<Round> rounds = {{.added = traffic.opening, .generated = random.length(20, 300)}};
    while (std::ssize(rounds) <= traffic.rounds)
        rounds.push_back({.added = random.length(20, 2000), .generated = random.length(20, 300)});
    return rounds;
}

struct Exchange {
    double first_token_seconds = 0;
    GenerationStats stats;
};

// A reply comes back as other tokens than were drawn, as when a template drops its reasoning. That is the harder case
// for the cache, and makes the prompts independent of the model.
std::vector<Exchange> run_agent(Engine& engine, const AgentTraffic& traffic, int agent, const Sampling& sampling) {
    Random common(UINT32_MAX), own(uint64_t{UINT32_MAX} + 1 + agent);
    std::vector<int> chat;
    Turns turns;
    const auto append = [&](Random& random, int count) {
        for (int i = 0; i < count; ++i) chat.push_back(random.below(engine.vocabulary()));
        return static_cast<int>(chat.size());
    };
    std::vector<Exchange> exchanges;
    for (const Round& round : rounds_of(traffic, agent)) {
        if (exchanges.empty()) {
            const int task = std::max(round.added / kTaskPart, 1);
            turns.before_first_user = turns.before_last_user = append(common, round.added - task);
            turns.after_last_user = append(own, task);
            turns.ends.push_back(turns.before_first_user);
        } else {
            append(own, round.added);
        }
        turns.last = turns.ends.emplace_back(chat.size());
        append(own, kReplyHeader);

        Exchange& exchange = exchanges.emplace_back();
        const Clock::time_point start = Clock::now();
        const auto on_prompt = [&](int done, int total) {
            if (done == total)
                exchange.first_token_seconds = std::chrono::duration<double>(Clock::now() - start).count();
        };
        Request request{
            .prompt = chat, .options = {.sampling = sampling, .max_tokens = round.generated}, .turns = turns};
        exchange.stats = engine.submit(std::move(request)).drain({.on_prompt = on_prompt}).stats;
        turns.ends.push_back(append(own, round.generated));
    }
    return exchanges;
}

}  // namespace

int64_t AgentTraffic::context(int agents) const {
    int64_t longest = 0;
    for (int agent = 0; agent < agents; ++agent) {
        int64_t length = 0;
        for (const Round& round : rounds_of(*this, agent))
            length += int64_t{round.added} + kReplyHeader + round.generated;
        longest = std::max(longest, length);
    }
    return longest;
}

AgentFigures replay_agents(Engine& engine, const AgentTraffic& traffic, int agents, const Sampling& sampling) {
    engine.pause().cache().clear();
    const Clock::time_point start = Clock::now();
    std::vector<std::future<std::vector<Exchange>>> running(agents);
    for (int agent = 0; agent < agents; ++agent)
        running[agent] = std::async(std::launch::async, run_agent, std::ref(engine), traffic, agent, sampling);

    AgentFigures figures{.agents = agents};
    std::vector<double> waits;
    for (auto& agent : running) {
        bool is_opening = true;
        for (const auto& [wait, stats] : agent.get()) {
            waits.push_back(wait);
            if (!std::exchange(is_opening, false))
                figures.worst_round_first_token = std::max(figures.worst_round_first_token, wait);
            figures.prompt_tokens += stats.prompt;
            figures.computed_tokens += stats.prompt - stats.reused;
            figures.generated_tokens += stats.generated;
        }
    }
    figures.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    figures.worst_first_token = std::ranges::max(waits);
    figures.median_first_token = median_of(std::move(waits));
    return figures;
}

double median_of(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace kerf::cli
