// The models that requests may name.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>

#include "runtime/hub/hub_settings.h"
#include "runtime/model_facts.h"

namespace kerf::server {

struct Offer {
    std::string name;    // as requests spell it
    std::string source;  // as LoadedModel::open takes it; never a client's words

    // These are known of cached models alone.
    std::optional<uint64_t> size;
    std::optional<ModelFacts> facts;
};

// Any number of threads may use one at once.
class Catalog {
public:
    // With `any_name`, a request gets this model whatever it names.
    Catalog(Offer only, bool any_name) : any_name_(any_name), offers_{std::move(only)} {}

    // Every model of list_models.
    explicit Catalog(HubSettings hub) : hub_(std::move(hub)) { refresh(); }

    // Looks for models that have been pulled or removed.
    void refresh();

    std::vector<Offer> offers() const;

    // Throws Refusal, with the names that there are.
    Offer find(const std::optional<std::string>& requested);

    // For a load: the offer as the cache has it now, after a pull of a later revision. Throws as `find` does.
    Offer renewed(const Offer& offer);

private:
    const std::optional<HubSettings> hub_;
    const bool any_name_ = false;
    std::mutex refreshing_;  // apart from the other, so that requests need not wait for the disk
    std::chrono::steady_clock::time_point scanned_;  // when the last whole scan began
    mutable std::mutex mutex_;
    std::vector<Offer> offers_;
};

}  // namespace kerf::server
