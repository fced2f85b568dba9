#include "server/registry/registry.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/os/machine.h"
#include "base/setting.h"

namespace kerf::server {
namespace {

void note_plan(const Plan& plan, LoadReport& report) {
    report.claims = plan.claims;
    for (const Plan::Use& use : plan.devices) report.devices.push_back({use.device, use.footprint});
}

void note_model(const Resident& resident, LoadReport& report) {
    const Engine& engine = resident.loaded->engine();
    report.facts = resident.loaded->facts();
    report.context = engine.context();
    report.parallel = engine.parallel();
    report.pages = engine.capacity().pages;
    report.sampling = resident.served.default_options().sampling;
    report.warnings = resident.warnings;
    if (engine.snapshot_memory()) report.claims[kHostMemory].bytes += engine.snapshot_memory();
}

}  // namespace

Registry::Registry(RegistryOptions options)
    : options_(std::move(options)),
      stopped_(std::make_exception_ptr(Error(Status::cancelled, "the server is shutting down"))),
      thread_([this] { work(); }) {}

Registry::~Registry() {
    stop();
    thread_.join();
}

Registry::Lease Registry::acquire(const Offer& offer, std::function<void()> wake, const std::function<void()>& sleep) {
    std::unique_lock lock(mutex_);
    if (stopping_) std::rethrow_exception(stopped_);
    Entry& entry = entries_[offer.name];
    Waiter waiter{.offer = offer, .wake = std::move(wake), .entry = &entry};
    if (entry.resident && !entry.leaving) {
        ++entry.leases;
        waiter.has_lease = true;
    } else if (waiters_.size() >= options_.most_waiting) {
        throw Refusal(429,
                      text("{} requests are waiting for models to load; try again, or raise {}", waiters_.size(),
                           setting(Setting::queue)),
                      "", "rate_limit_exceeded");
    } else {
        waiters_.push_back(&waiter);
        changed_.notify_all();
    }
    while (!waiter.has_lease) {
        if (waiter.failure) std::rethrow_exception(waiter.failure);
        lock.unlock();
        try {
            sleep();
        } catch (...) {
            lock.lock();
            waiters_.remove(&waiter);
            entry.leases -= waiter.has_lease;
            changed_.notify_all();
            throw;
        }
        lock.lock();
    }
    lock.unlock();
    return {&entry.resident->served, [this, &entry](const ServedModel*) { release(entry); }};
}

void Registry::release(Entry& entry) {
    const std::lock_guard lock(mutex_);
    entry.last_use = Clock::now();
    if (--entry.leases == 0) changed_.notify_all();
}

ModelStates Registry::states() const {
    const std::lock_guard lock(mutex_);
    ModelStates all;
    for (const auto& [name, entry] : entries_) {
        ModelState& state = all[name] = entry.state;
        if (entry.resident) state.load = entry.resident->loaded->engine().load();
        state.load.waiting += waiting_for(entry);
        if (state.phase == ModelState::unloaded && state.load.waiting > 0) state.phase = ModelState::queued;
    }
    return all;
}

void Registry::stop() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    for (Waiter* waiter : waiters_) waiter->failure = stopped_;
    answer_waiters();
    for (const auto& [name, entry] : entries_)
        if (entry.resident) entry.resident->loaded->engine().stop();
    changed_.notify_all();
}

void Registry::work() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        Entries::value_type* idlest = nullptr;
        for (Entries::value_type& named : entries_)
            if (const Entry& entry = named.second; options_.idle_limit && entry.resident && entry.leases == 0)
                if (!idlest || entry.last_use < idlest->second.last_use) idlest = &named;
        const Clock::time_point expiry =
            idlest ? idlest->second.last_use + *options_.idle_limit : Clock::time_point::max();
        if (Clock::now() >= expiry) {
            unload(*idlest, "since nobody has used it", lock);
        } else if (!waiters_.empty()) {
            load(Offer(waiters_.front()->offer), *waiters_.front()->entry, lock);  // a copy: the waiter may leave
        } else {
            changed_.wait_until(lock, expiry);
        }
    }
}

void Registry::load(const Offer& offer, Entry& entry, std::unique_lock<std::mutex>& lock) {
    std::unique_ptr<Resident> resident;
    std::shared_ptr<LoadReport> report;
    std::exception_ptr failure;
    entry.state.phase = ModelState::loading;
    entry.state.progress = 0;
    try {
        const std::map<std::string, uint64_t> held = reclaimable();
        lock.unlock();
        report = std::make_shared<LoadReport>();
        Clock::time_point began = Clock::now();
        const auto on_plan = [&](const Plan& plan) {
            plan.check_fits();  // nothing is unloaded for a model that would not fit even so
            note_plan(plan, *report);
            const Clock::time_point planned = Clock::now();
            make_room(plan.claims, offer, entry);
            began += Clock::now() - planned;
        };
        const LoadLog log{.on_load = [&](uint64_t done, uint64_t total) { note_progress(entry, done, total); },
                          .cancel = &stopping_,
                          .on_plan = on_plan};
        resident = std::make_unique<Resident>(options_.open(offer, held, log));
        note_model(*resident, *report);
        report->seconds = std::chrono::duration<double>(Clock::now() - began).count();
        options_.on_loaded(offer.name, *report);
    } catch (...) {
        failure = std::current_exception();
        resident.reset();
    }
    if (!lock) lock.lock();

    entry.state.phase = resident ? ModelState::loaded : ModelState::unloaded;
    if (resident) {
        entry.resident = std::move(resident);
        entry.state.report = std::move(report);
        entry.last_use = Clock::now();
        ++entry.state.loads;
    } else if (!std::exchange(abandoned_, false)) {
        ++entry.state.failed_loads;
        for (Waiter* waiter : waiters_)
            if (waiter->entry == &entry) waiter->failure = failure;
    }
    for (auto& [name, other] : entries_) other.leaving = false;
    answer_waiters();
}

// Nothing is unloaded until all that must go can, so a request that gives up meanwhile has cost nobody their cache.
void Registry::make_room(const Claims& wanted, const Offer& offer, Entry& entry) {
    std::unique_lock lock(mutex_);
    while (true) {
        if (waiting_for(entry) == 0) abandon_load();
        const std::vector<Entries::value_type*> going = in_the_way(wanted);
        for (Entries::value_type* named : going) named->second.leaving = true;
        if (std::ranges::all_of(going, [](const auto* named) { return named->second.leases == 0; })) {
            entry.state.phase = ModelState::loading;
            for (Entries::value_type* named : going) unload(*named, "to make room for " + offer.name, lock);
            break;
        }
        entry.state.phase = ModelState::queued;
        changed_.wait(lock);
    }
    for (auto& [name, other] : entries_) other.leaving = false;  // those that were spared after all
    answer_waiters();
}

// Idle models go before busy ones. Among the busy, one that is being drained already goes first, or each in turn would
// be stopped.
std::vector<Registry::Entries::value_type*> Registry::in_the_way(const Claims& wanted) {
    std::vector<Entries::value_type*> loaded, going;
    for (Entries::value_type& named : entries_)
        if (named.second.resident) loaded.push_back(&named);
    std::ranges::sort(loaded, {}, [](const Entries::value_type* named) {
        const Entry& entry = named->second;
        return std::tuple(entry.leases > 0, !entry.leaving, entry.last_use);
    });
    std::vector<Claims> held(loaded.size());
    std::ranges::transform(loaded, held.begin(), [](const auto* named) { return named->second.state.report->claims; });
    for (const size_t index : must_go(wanted, held)) going.push_back(loaded[index]);
    return going;
}

// A load outlasts a client that has timed out, so that its next try finds the model. It yields only to other requests.
void Registry::note_progress(Entry& entry, uint64_t done, uint64_t total) {
    const std::lock_guard lock(mutex_);
    entry.state.progress = static_cast<double>(done) / static_cast<double>(std::max<uint64_t>(total, 1));
    if (stopping_ || (!waiters_.empty() && waiting_for(entry) == 0)) abandon_load();
}

void Registry::abandon_load() {
    abandoned_ = true;
    throw Error(Status::cancelled, "nobody waits for the model any more");
}

void Registry::unload(Entries::value_type& named, const std::string& why, std::unique_lock<std::mutex>& lock) {
    std::unique_ptr<Resident> resident = std::move(named.second.resident);
    named.second.state.phase = ModelState::unloaded;
    lock.unlock();
    resident.reset();
    options_.on_unloaded(named.first, why);
    lock.lock();
}

// A card's memory is taken as planned. The host's is taken only as it is touched, so there the process's own counts.
std::map<std::string, uint64_t> Registry::reclaimable() const {
    std::map<std::string, uint64_t> held;
    for (const auto& [name, entry] : entries_) {
        if (!entry.resident) continue;
        if (held.empty()) held[kHostMemory] = own_host_memory();
        for (const auto& [device, footprint] : entry.state.report->devices)
            if (device.kind == Device::cuda)
                held[device.shares_host_memory ? kHostMemory : device.name()] += footprint.total();
    }
    return held;
}

int Registry::waiting_for(const Entry& entry) const {
    return static_cast<int>(std::ranges::count(waiters_, &entry, &Waiter::entry));
}

void Registry::answer_waiters() {
    waiters_.remove_if([](Waiter* waiter) {
        Entry& entry = *waiter->entry;
        waiter->has_lease = !waiter->failure && entry.resident && !entry.leaving;
        if (!waiter->has_lease && !waiter->failure) return false;
        entry.leases += waiter->has_lease;
        waiter->wake();
        return true;
    });
}

}  // namespace kerf::server
