// The ways to place a model that are worth trying, best first.
#pragma once

#include "models/plan/inventory.h"
#include "models/plan/workload.h"

namespace kerf {

struct Arrangement {
    enum class Spill : uint8_t {
        none,
        experts,  // the CPU takes the embedding, and the routed experts of the first layers
        layers,   // the CPU takes the embedding and the first layers
    };

    std::vector<int> devices;  // of the inventory: cards, or else CPUs
    SplitMode mode = SplitMode::tensor;
    std::vector<double> shares;  // the user's, or else by speed
    bool shares_given = false;

    Spill spill = Spill::none;
    int cpu = 0;
    std::optional<int> spilled;  // how many layers, if the user has given the CPU a share

    // Whether it gives the CPU only what is too much for the cards: some layers, or everything.
    bool last_resort = false;

    Thresholds thresholds;
    std::optional<Estimate> estimate;  // of cards, as if nothing were spilled
    bool second_mode = false;          // the same devices come before it in the other mode
};

std::vector<Arrangement> arrangements(const Inventory& inventory, const ModelInfo& model, const Workload& work,
                                      const PlanOptions& options);

// The most layers that it can spill.
int spillable(const Arrangement& arrangement, const ModelSizes& sizes);

Partition partition_of(const Arrangement& arrangement, const std::vector<double>& shares, int spilled,
                       const Inventory& inventory, const ModelSizes& sizes);

}  // namespace kerf
