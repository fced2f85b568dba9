// The devices that a plan may use, and how much memory it may take on each.
#pragma once

#include "models/plan/plan.h"

namespace kerf {

struct Inventory {
    // A budget: one device's, or that of a card and the CPU whose memory it shares.
    struct Pool {
        std::string name;
        uint64_t budget = 0;
        uint64_t free = 0;   // whatever the budget
        bool given = false;  // the user has named the budget
    };

    std::vector<Device> devices;  // in the order of --memory and --split
    std::vector<int> pool_of;     // by device
    std::vector<Pool> pools;
    int host_pool = 0;   // pays for the cards' pinned memory, even if the CPU is none of the devices
    bool named = false;  // the user has listed the devices
    std::vector<std::string> warnings;

    Inventory(const PlanOptions& options, const CardFinder& find_cards);

    uint64_t budget(int device) const { return pools[pool_of[device]].budget; }
    std::vector<Device> pick(const std::vector<int>& chosen) const;
    std::vector<int> cards() const;
    std::vector<int> cpus() const;

private:
    void take_all(const PlanOptions& options, const std::vector<Device>& cards);
    void take_listed(const PlanOptions& options, const CardFinder& find_cards);
    void set_budgets(const std::vector<uint64_t>& given, uint64_t host_free);
};

}  // namespace kerf
