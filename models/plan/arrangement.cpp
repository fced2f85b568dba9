#include "models/plan/arrangement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/numeric.h"
#include "ggml/multi/link.h"

namespace kerf {
namespace {

using Spill = Arrangement::Spill;

// Of each layer, with the experts of the first `expert_layers` that have them left out.
std::vector<double> layer_bytes(const ModelSizes& sizes, int expert_layers) {
    std::vector<double> bytes;
    bytes.reserve(sizes.layers.size());
    for (const ModelSizes::Layer& layer : sizes.layers)
        bytes.push_back(layer.rest + (layer.routed_experts > 0 && expert_layers-- > 0 ? 0 : layer.routed_experts));
    return bytes;
}

// How many of the layers each share gets, if the first also has `before` bytes and the last `after`.
std::vector<int> divide_layers(std::span<const double> layers, double before, double after,
                               const std::vector<double>& shares) {
    const double total = std::accumulate(layers.begin(), layers.end(), before + after);
    std::vector<int> counts(shares.size());
    size_t stage = 0;
    double start = before, stage_end = total * shares[0] / total_of(shares);
    for (const double bytes : layers) {  // each goes where its middle falls
        while (start + bytes / 2 > stage_end && stage + 1 < shares.size())
            stage_end += total * shares[++stage] / total_of(shares);
        ++counts[stage];
        start += bytes;
    }
    return counts;
}

class Lister {
public:
    Lister(const Inventory& inventory, const ModelInfo& model, const PlanOptions& options)
        : inventory_(inventory), model_(model), options_(options) {}

    std::vector<Arrangement> list() {
        const std::vector<int> cards = inventory_.cards(), cpus = inventory_.cpus();
        Arrangement all{cards.empty() ? cpus : cards};
        const bool has_spare_cpu = !cards.empty() && !cpus.empty();
        if (has_spare_cpu) all.cpu = cpus[0];

        if (!options_.shares.empty()) {
            take_shares(all, has_spare_cpu);
        } else if (!inventory_.named && !cards.empty()) {
            std::ranges::stable_sort(all.devices, std::greater(), [&](int card) { return inventory_.budget(card); });
            all.devices.resize(std::min<size_t>(all.devices.size(), kMaxRanks));
            add_fewer_cards(all.devices);
        }
        add(all);
        if (has_spare_cpu && options_.shares.size() < inventory_.devices.size()) add_last_resorts(all);
        return std::move(list_);
    }

private:
    void add(Arrangement arrangement) {
        arrangement.mode = options_.mode.value_or(SplitMode::tensor);
        list_.push_back(arrangement);
        arrangement.mode = SplitMode::layer;
        if (!options_.mode && arrangement.devices.size() > 1) list_.push_back(arrangement);
    }

    // A device whose share is 0 is left out. The CPU's share beside cards is one of the layers.
    void take_shares(Arrangement& arrangement, bool has_spare_cpu) const {
        const std::vector<double>& shares = options_.shares;
        std::erase_if(arrangement.devices, [&](int device) { return shares[device] == 0; });
        for (const int device : arrangement.devices) arrangement.shares.push_back(shares[device]);
        if (!has_spare_cpu || arrangement.cpu >= std::ssize(shares) || shares[arrangement.cpu] == 0) return;
        if (arrangement.devices.empty()) {
            arrangement.devices = {arrangement.cpu};
            return;
        }
        const ModelSizes& sizes = model_.sizes;
        arrangement.spill = Spill::layers;
        arrangement.spilled = divide_layers(layer_bytes(sizes, 0), sizes.embedding, sizes.head,
                                            {shares[arrangement.cpu], total_of(arrangement.shares)})[0];
    }

    // A dense model gains from every card that keeps pace with the best. One with experts reads too little for that.
    void add_fewer_cards(const std::vector<int>& largest_first) {
        const int best = largest_first[0];
        std::vector<int> equals = largest_first;
        std::erase_if(equals, [&](int card) {
            return inventory_.devices[card].model != inventory_.devices[best].model ||
                   inventory_.budget(card) < inventory_.budget(best) / 4 * 3;
        });
        if (!model_.has_experts && equals.size() > 1)
            list_.push_back({equals, options_.mode.value_or(SplitMode::tensor)});

        constexpr double kEstimateSlack = 0.9;
        const double weights = kEstimateSlack * (total_of(layer_bytes(model_.sizes, 0)) + model_.sizes.head);
        double budget = 0;
        for (auto end = largest_first.begin() + 1; end != largest_first.end(); ++end) {
            budget += static_cast<double>(inventory_.budget(end[-1]));
            if (budget >= weights) add({{largest_first.begin(), end}});
        }
    }

    // Spilling frees nothing on a card that shares the CPU's memory.
    void add_last_resorts(Arrangement cards) {
        cards.last_resort = true;
        if (inventory_.pool_of[cards.devices[0]] != inventory_.pool_of[cards.cpu]) {
            cards.spill = Spill::experts;
            if (model_.has_experts) add(cards);
            cards.spill = Spill::layers;
            add(cards);
        }
        if (options_.shares.empty()) list_.push_back({.devices = {cards.cpu}, .last_resort = true});
    }

    const Inventory& inventory_;
    const ModelInfo& model_;
    const PlanOptions& options_;
    std::vector<Arrangement> list_;
};

}  // namespace

std::vector<Arrangement> arrangements(const Inventory& inventory, const ModelInfo& model, const PlanOptions& options) {
    return Lister(inventory, model, options).list();
}

int spillable(const Arrangement& arrangement, const ModelSizes& sizes) {
    return static_cast<int>(std::ranges::count_if(sizes.layers, [&](const ModelSizes::Layer& layer) {
        return arrangement.spill == Spill::layers || (arrangement.spill == Spill::experts && layer.routed_experts > 0);
    }));
}

// The CPU comes first, so that it has the embedding, which costs no time, and the cards have the head and the sampler.
Partition partition_of(const Arrangement& arrangement, const std::vector<double>& shares, int spilled,
                       const Inventory& inventory, const ModelSizes& sizes) {
    Partition partition{.devices = inventory.devices, .expert_device = arrangement.cpu};
    const int cpu_layers = arrangement.spill == Spill::layers ? spilled : 0;
    if (arrangement.spill == Spill::experts) partition.expert_layers = spilled;
    if (cpu_layers > 0 || (arrangement.spill != Spill::none && !sizes.tied))
        partition.stages.push_back({{arrangement.cpu}, {1}, cpu_layers});

    const std::vector<double> bytes = layer_bytes(sizes, partition.expert_layers);
    const std::span<const double> rest = std::span(bytes).subspan(cpu_layers);
    if (arrangement.mode == SplitMode::tensor) {
        partition.stages.push_back({arrangement.devices, shares, static_cast<int>(rest.size())});
        return partition;
    }
    const std::vector<int> counts =
        divide_layers(rest, partition.stages.empty() ? sizes.embedding : 0, sizes.head, shares);
    for (size_t at = 0; at < counts.size(); ++at)
        if (counts[at] > 0 || partition.stages.empty() || at + 1 == counts.size())
            partition.stages.push_back({{arrangement.devices[at]}, {1}, counts[at]});
    return partition;
}

}  // namespace kerf
