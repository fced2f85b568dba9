// The one loop that drives a model, on a thread of its own: admit, draft, step, accept, emit.
#pragma once

#include <array>
#include <thread>

#include "runtime/engine/generation.h"
#include "runtime/engine/speculator.h"
#include "runtime/engine/stream.h"

namespace kerf {

// How many tokens each of the prompts being read gets of a step's `budget`: equal shares, except that what a short one
// leaves goes to the others.
std::vector<int> share_tokens(const std::vector<int>& wanted, int budget);

// Requests start in the order of their arrival. When the pool runs short, the youngest gives up its pages and waits
// again, so the oldest always goes on. Any thread may call any method.
class Scheduler {
public:
    struct Load {
        int running = 0, waiting = 0;
        std::exception_ptr fault;  // why the latest step failed, if it did

        // Of the pool, as of the latest step: those of running requests, and those that are only kept for reuse.
        int held_pages = 0, kept_pages = 0;
    };

    // While one exists the loop rests between two steps, and its thread may use the program and the cache.
    class Pause {
    public:
        Pause(Scheduler& scheduler, const std::atomic<bool>* cancel);
        Pause(const Pause&) = delete;
        Pause& operator=(const Pause&) = delete;
        ~Pause();

        Program& program() const { return scheduler_.stepper_.program(); }
        Stepper& stepper() const { return scheduler_.stepper_; }
        PrefixCache& cache() const { return scheduler_.cache_; }

        // Fails the running requests and empties the cache, for when that has thrown.
        void recover(const std::exception_ptr& failure) const { scheduler_.recover(failure); }

    private:
        Scheduler& scheduler_;
    };

    // While one exists no request is admitted, so the room that the running ones leave in the cache stays free.
    class AdmissionHold {
    public:
        explicit AdmissionHold(Scheduler& scheduler) : scheduler_(scheduler) { scheduler_.add_holds(1); }
        AdmissionHold(const AdmissionHold&) = delete;
        AdmissionHold& operator=(const AdmissionHold&) = delete;
        ~AdmissionHold() { scheduler_.add_holds(-1); }

    private:
        Scheduler& scheduler_;
    };

    // The arguments outlive it. If `interruptible`, a step is broken off once nobody waits for it.
    Scheduler(Stepper& stepper, PrefixCache& cache, Speculator& speculator, int parallel, bool interruptible);
    ~Scheduler() { stop(); }

    Stream submit(Request request, const Language* language);
    Load load();

    // Fails every request, and all later ones, with Status::cancelled. Returns once the device is idle.
    void stop();

private:
    enum Phase : uint8_t { waiting, running, ended };

    // What a caller and the loop have in common. `phase` is guarded by the mutex.
    struct Ticket : Channel {
        using Channel::Channel;
        Phase phase = waiting;
    };

    struct Job {
        Generation generation;
        std::shared_ptr<Ticket> ticket;
        uint64_t arrival = 0;
        bool over = false;  // its caller has had the last word, or has left
        bool slot_is_valid = true;
    };
    using Jobs = std::list<Job>;

    void work();
    bool await_work();
    void sweep();
    void admit();
    bool gains_by_waiting(const Job& job);
    void reserve_pages();
    void count_pages();
    void release(Job& job);
    void plan_step();
    void plan_replies();
    void step();
    bool launch();
    void accept();
    int accept(Job& job, const Feed& feed, std::span<const int> drawn, std::span<const float> logits);
    void emit();
    void fail(Job& job, const std::exception_ptr& failure) noexcept;
    void recover(const std::exception_ptr& failure) noexcept;
    void set_phase(Ticket& ticket, Phase phase) noexcept;
    void set_breakable(bool breakable);
    void add_holds(int count) noexcept;
    void cancel(Ticket& ticket);

    Stepper& stepper_;
    PrefixCache& cache_;
    Speculator& speculator_;
    const int parallel_;
    const bool interruptible_;
    const std::exception_ptr stopped_;  // made beforehand, so that stopping cannot fail

    // The loop alone uses these. Both lists are in the order of arrival.
    Jobs waiting_, running_;
    std::vector<Feed> feeds_;     // of the step
    std::vector<Round> rounds_;   // for those that decode
    std::vector<int> kept_;       // of each feed's drafts
    std::vector<Job*> by_slot_;   // valid for those feeds
    bool decoding_only_ = false;  // that step reads no prompt
    bool admitting_ = true;       // there was no hold when the loop last looked
    bool faulted_ = false;

    std::mutex mutex_;
    std::condition_variable changed_;
    Jobs arrived_;
    uint64_t arrivals_ = 0;
    std::array<int, 3> in_phase_{};
    int pauses_ = 0;  // asked for or in force
    int holds_ = 0;   // on admission
    bool resting_ = false, paused_ = false, stopping_ = false;
    bool breakable_ = false;  // the step under way may be broken off
    std::exception_ptr fault_;

    // Clear only while nothing happens but decoding, which then takes no lock between one step and the next.
    std::atomic<bool> needs_attention_ = true;
    std::atomic<bool> break_step_ = false;
    std::atomic<int> held_pages_ = 0, kept_pages_ = 0;

    std::thread thread_;
};

}  // namespace kerf
