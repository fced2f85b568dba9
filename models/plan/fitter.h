// Making one arrangement fit its budgets, by choosing its shares, its spill and the length of its steps.
#pragma once

#include "models/plan/arrangement.h"

namespace kerf {

// Every figure is that of compiled programs. Estimates only choose what to compile next.
struct Attempt {
    Partition partition;
    CompiledSplit compiled;
    ValueId logits = kNoValue, sampled = kNoValue;
    int parallel = 1;
    std::vector<Footprint> footprints;  // by device
    std::vector<Footprint> needs;       // by pool; `host` is the pinned memory that the pool pays for
    uint64_t excess = 0;                // over the budgets, in all
    bool hopeless = false;              // shorter steps would not help
    std::unique_ptr<ImageEncoder> images;
    std::string no_images;
    Drafting drafting;

    uint64_t need(int pool) const { return needs[pool].total() + needs[pool].host; }
    bool fits() const { return excess == 0; }
};

class Fitter {
public:
    static constexpr int kShortestChunk = 64;

    Fitter(const Model& model, const PlanOptions& options, const Inventory& inventory, const Compiler& compiler)
        : model_(model), options_(options), inventory_(inventory), compiler_(compiler) {}

    // With the least cache that the options allow, and the longest steps that fit, down to `shortest_chunk`. If none
    // do, the last attempt.
    Attempt fit(const Arrangement& arrangement, int context, int shortest_chunk) const;

    // Spends the memory that a fitting attempt leaves on slots, a copy of the short head and pages, as far as the
    // options leave those open.
    Attempt enlarge(Attempt least) const;

private:
    Capacity capacity_for(int context, int chunk) const;
    void set_sequences(Capacity& capacity, int sequences) const;
    Attempt spill_least(const Arrangement& arrangement, const Capacity& capacity) const;
    Attempt balance(const Arrangement& arrangement, int spilled, const Capacity& capacity) const;
    Attempt attempt(Partition partition, const Capacity& capacity) const;
    int affordable(const Attempt& small, const Attempt& large, int units, double share) const;
    template <class Resize>
    Attempt grow(Attempt small, int units, double share, Resize resize) const;
    void add_drafting(Attempt& attempt, const SplitModel& model, const Capacity& capacity) const;
    void add_vision(Attempt& attempt, int context) const;

    // The bytes that these devices' pools have left beside the weights and the cache, and the scratch that they need.
    std::pair<double, double> room_and_scratch(const Attempt& attempt, std::vector<int> devices) const;
    bool fit_on(const Attempt& attempt, const std::vector<int>& devices) const;

    const Model& model_;
    const PlanOptions& options_;
    const Inventory& inventory_;
    const Compiler& compiler_;
};

}  // namespace kerf
