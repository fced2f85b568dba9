// Loads models as requests ask for them, and unloads those that are in the way or unused.
#pragma once

#include <list>

#include "server/http/connection.h"
#include "server/protocols/protocol.h"
#include "server/registry/catalog.h"
#include "server/registry/room.h"

namespace kerf::server {

// A model that is ready for requests.
struct Resident {
    std::unique_ptr<LoadedModel> loaded;
    ServedModel served;
    std::vector<std::string> warnings;  // of its load, worded
};

// What a load has settled.
struct LoadReport {
    struct Share {
        Device device;
        Footprint footprint;
    };

    ModelFacts facts;
    std::vector<Share> devices;
    Claims claims;
    int context = 0, parallel = 0, pages = 0;
    Sampling sampling;  // where a request names none
    std::vector<std::string> warnings;
    double seconds = 0;  // that it took, less the wait for room
};

// One moment of a model that has been asked for.
struct ModelState {
    enum Phase : uint8_t {
        unloaded,
        queued,  // behind another load, or until the replies of a model that must go have ended
        loading,
        loaded,
    };

    Phase phase = unloaded;
    double progress = 0;                       // of the weights, while it is loading
    Scheduler::Load load;                      // `waiting` includes the requests that wait for the model itself
    std::shared_ptr<const LoadReport> report;  // of its latest load, if it has had one
    int64_t loads = 0, failed_loads = 0;
};

using ModelStates = std::map<std::string, ModelState>;  // by name

struct RegistryOptions {
    // These three are called on the registry's thread. `open` plans with PlanOptions::reclaimable as given, and passes
    // the log's `on_plan`, `on_load` and `cancel` on to LoadedModel::open.
    std::function<Resident(const Offer&, const std::map<std::string, uint64_t>& reclaimable, const LoadLog&)> open;
    std::function<void(const std::string& name, const LoadReport&)> on_loaded;
    std::function<void(const std::string& name, const std::string& why)> on_unloaded;

    std::optional<Clock::duration> idle_limit;
    size_t most_waiting = 1;  // requests, for models to load
};

// One thread of its own loads and unloads, one model at a time and in the order of the requests. A model goes only
// while it has no lease, and each request that has waited for a load gets its lease before the next load begins. While
// a model that must go has leases, it gives no new ones. So no reply is cut, and no request is passed over for ever.
//
// Any number of threads may use one at once. It outlives its leases.
class Registry {
public:
    using Lease = std::shared_ptr<const ServedModel>;

    explicit Registry(RegistryOptions options);
    ~Registry();

    // Until the model is there, it calls `sleep` again and again, which may throw to give up. `wake` must end one such
    // call, or the next. Throws what the load has thrown, Status::cancelled once stopped, or Refusal if too many wait.
    Lease acquire(const Offer& offer, std::function<void()> wake, const std::function<void()>& sleep);

    ModelStates states() const;

    // Fails every request, and all later ones.
    void stop();

private:
    struct Entry {
        std::unique_ptr<Resident> resident;
        ModelState state;  // its `load` is not kept up
        int leases = 0;
        Clock::time_point last_use;
        bool leaving = false;  // it gives no new lease
    };
    using Entries = std::map<std::string, Entry>;

    struct Waiter {
        const Offer& offer;
        std::function<void()> wake;
        Entry* entry = nullptr;
        bool has_lease = false;
        std::exception_ptr failure;
    };

    void work();
    void load(const Offer& offer, Entry& entry, std::unique_lock<std::mutex>& lock);
    void make_room(const Claims& wanted, const Offer& offer, Entry& entry);
    void note_progress(Entry& entry, uint64_t done, uint64_t total);
    void unload(Entries::value_type& named, const std::string& why, std::unique_lock<std::mutex>& lock);
    void release(Entry& entry);

    // These need the mutex to be held.
    std::vector<Entries::value_type*> in_the_way(const Claims& wanted);
    std::map<std::string, uint64_t> reclaimable() const;
    int waiting_for(const Entry& entry) const;
    [[noreturn]] void abandon_load();
    void answer_waiters();

    const RegistryOptions options_;
    const std::exception_ptr stopped_;
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    Entries entries_;             // none is ever removed
    std::list<Waiter*> waiters_;  // in the order of arrival
    bool abandoned_ = false;      // the load under way has been given up, which is no failure
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

}  // namespace kerf::server
