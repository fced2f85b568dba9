// Runs the requests of many connections on one engine, in shared steps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/engine/generation.h"
#include "server/http/socket.h"
#include "server/logprobs.h"
#include "server/refusal.h"

namespace kerf::server {

struct Task {
    Prompt prompt;
    std::unique_ptr<ReplyParser> parser;
    GenerationOptions options;
    std::optional<int> top_logprobs;  // nothing if no log-probabilities are wanted
    bool one_call = false;            // end the reply where a second tool call would begin
};

// What has happened to a task since it was last asked.
struct Progress {
    std::vector<ReplyEvent> events;
    std::vector<TokenLogprobs> logprobs;
    Finish finish = Finish::not_yet;
    GenerationStats stats;
    std::optional<Refusal> failure;
};

// Carries a task's progress from the scheduler's thread to a connection's. Posting never waits for the client.
class Inbox {
public:
    void post(Progress progress);
    const Event& filled() const { return filled_; }
    Progress take();

private:
    std::mutex mutex_;
    Progress progress_;
    Event filled_;
};

// How many tokens each of the prompts being read gets of a step's `budget`: equal shares, except that what a short one
// leaves goes to the others.
std::vector<int> share_tokens(const std::vector<int>& wanted, int budget);

class Scheduler {
public:
    struct Load {
        int running = 0, waiting = 0;
        std::string fault;  // why the latest step failed, if it did
    };

    // The scheduler's thread is the engine's only user from here on.
    Scheduler(Engine& engine, const Language& language, int queue_length);
    ~Scheduler() { stop(); }

    // The task goes on for as long as the caller holds the inbox. Throws Refusal if the queue is full.
    std::shared_ptr<Inbox> submit(Task task);

    // Throws what `submit` would, so that a request need not be prepared in vain.
    void check_room();

    Load load();

    // Fails every task, and returns once the engine is idle.
    void stop();

private:
    struct Job {
        Task task;
        std::weak_ptr<Inbox> inbox;
        std::unique_ptr<Generation> generation;  // once it has a slot
        int calls = 0;
    };

    void work();
    bool admit();
    bool gains_by_waiting(const Job& job) const;
    int free_slot_for(const std::vector<int>& prompt) const;
    std::vector<Engine::Feed> next_feeds() const;
    void step();
    void advance(const Engine::Feed& feed, std::optional<int> drawn, std::span<const float> logits);
    void report(int slot, Progress progress);
    void forget_abandoned();  // these two need the lock held
    void refuse_if_full();

    Engine& engine_;
    const Language& language_;
    const int capacity_;  // of tasks, running and waiting

    // The scheduler's thread alone uses these.
    std::vector<std::optional<Job>> slots_;
    std::vector<uint64_t> last_start_;  // of each slot, in the order of starts
    uint64_t starts_ = 0;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<Job> queue_;
    int running_ = 0;
    std::string fault_;
    std::atomic<bool> stopping_ = false;  // the engine reads it too, to break off a long step

    std::thread thread_;
};

}  // namespace kerf::server
