// `kerf bench --agent`: the traffic of made-up coding agents, replayed through the scheduler.
#pragma once

#include "runtime/engine/engine.h"

namespace kerf::cli {

// The same for every model and every run. Agents have the same system prompt, and tasks and rounds of their own.
struct AgentTraffic {
    int opening = 12000;  // tokens of the system prompt and the task
    int rounds = 30;      // each adds a reply of 20 to 300 tokens and a tool's result of 20 to 2,000

    // What the longest of so many agents' chats grows to.
    int64_t context(int agents) const;
};

struct AgentFigures {
    int agents = 0;
    double seconds = 0;  // until all are through

    // The seconds from a request to its first token: over all requests, and the worst after the openings.
    double median_first_token = 0, worst_first_token = 0, worst_round_first_token = 0;
    int64_t prompt_tokens = 0, computed_tokens = 0, generated_tokens = 0;
};

double median_of(std::vector<double> values);

// Starts from an empty cache. Each agent sends its next request as soon as it has a reply.
AgentFigures replay_agents(Engine& engine, const AgentTraffic& traffic, int agents, const Sampling& sampling);

}  // namespace kerf::cli
