#include "models/plan/arrangement.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/numeric.h"
#include "ggml/multi/link.h"
#include "models/plan/estimate.h"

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

// A further card has to shorten a round by a twentieth, or it stays free for other work.
double rank_of(const Arrangement& arrangement) {
    constexpr double kPriceOfACard = 1.05;
    return arrangement.estimate
               ? arrangement.estimate->round_seconds() * std::pow(kPriceOfACard, arrangement.devices.size())
               : 0;
}

class Lister {
public:
    Lister(const Inventory& inventory, const ModelInfo& model, const Workload& work, const PlanOptions& options)
        : inventory_(inventory), model_(model), work_(work), options_(options) {}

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
            for (const std::vector<int>& fewer : smaller_sets(all.devices)) add({fewer});
        }
        add(all);
        if (!cards.empty()) std::ranges::stable_sort(list_, {}, rank_of);
        if (has_spare_cpu && options_.shares.size() < inventory_.devices.size()) add_last_resorts(all);
        return std::move(list_);
    }

private:
    // In each mode that is open, the faster first.
    void add(const Arrangement& arrangement) {
        Arrangement first = in_mode(arrangement, options_.mode.value_or(SplitMode::tensor));
        if (options_.mode || arrangement.devices.size() == 1) return list_.push_back(first);
        Arrangement second = in_mode(arrangement, SplitMode::layer);
        if (rank_of(second) < rank_of(first)) std::swap(first, second);
        second.second_mode = true;
        list_.insert(list_.end(), {first, second});
    }

    Arrangement in_mode(Arrangement arrangement, SplitMode mode) const {
        constexpr int kCpuPipelineTokens = 16;
        arrangement.mode = mode;
        const std::vector<Device> devices = inventory_.pick(arrangement.devices);
        const int stages =
            (mode == SplitMode::layer ? static_cast<int>(devices.size()) : 1) + (arrangement.spill == Spill::layers);
        if (devices[0].kind != Device::cuda) {
            arrangement.shares.resize(devices.size(), 1);
            if (stages > 1) arrangement.thresholds.pipeline_tokens = kCpuPipelineTokens;
            return arrangement;
        }
        if (!arrangement.shares_given) arrangement.shares = shares_by_speed(work_, devices);
        arrangement.thresholds = thresholds_for(work_, devices, stages);
        arrangement.estimate = estimate(work_, devices, mode, likely_shares(arrangement));
        return arrangement;
    }

    // They add up to 1. What a card's budget cannot hold will go to the others.
    std::vector<double> likely_shares(const Arrangement& arrangement) const {
        std::vector<double> shares = arrangement.shares;
        for (size_t round = 0; round <= 4 * shares.size(); ++round) {
            for (size_t at = 0; at < shares.size() && round > 0 && !arrangement.shares_given; ++at) {
                const auto budget = static_cast<double>(inventory_.budget(arrangement.devices[at]));
                shares[at] = std::min(shares[at], (budget + 1) / weight_bytes_);
            }
            const double total = total_of(shares);
            for (double& share : shares) share /= total;
        }
        return shares;
    }

    // A device whose share is 0 is left out. The CPU's share beside cards is one of the layers.
    void take_shares(Arrangement& arrangement, bool has_spare_cpu) const {
        const std::vector<double>& shares = options_.shares;
        std::erase_if(arrangement.devices, [&](int device) { return shares[device] == 0; });
        for (const int device : arrangement.devices) arrangement.shares.push_back(shares[device]);
        arrangement.shares_given = true;
        if (!has_spare_cpu || arrangement.cpu >= std::ssize(shares) || shares[arrangement.cpu] == 0) return;
        if (arrangement.devices.empty()) {
            arrangement.devices = {arrangement.cpu};
            arrangement.shares = {1};
            return;
        }
        const ModelSizes& sizes = model_.sizes;
        arrangement.spill = Spill::layers;
        arrangement.spilled = divide_layers(layer_bytes(sizes, 0), sizes.embedding, sizes.head,
                                            {shares[arrangement.cpu], total_of(arrangement.shares)})[0];
    }

    // The largest cards and the fastest ones, however many, as far as they might hold the weights.
    std::set<std::vector<int>> smaller_sets(const std::vector<int>& largest_first) const {
        constexpr double kEstimateSlack = 0.9;
        const std::vector<double> speeds = shares_by_speed(work_, inventory_.pick(largest_first));
        std::vector<size_t> order(largest_first.size());
        std::iota(order.begin(), order.end(), 0);
        std::set<std::vector<int>> sets;
        for (const bool by_speed : {false, true}) {
            if (by_speed) std::ranges::stable_sort(order, std::greater(), [&](size_t at) { return speeds[at]; });
            std::set<int> cards;
            double budget = 0;
            for (const size_t at : std::span(order).first(order.size() - 1)) {
                cards.insert(largest_first[at]);
                budget += static_cast<double>(inventory_.budget(largest_first[at]));
                if (budget >= kEstimateSlack * weight_bytes_) sets.emplace(cards.begin(), cards.end());
            }
        }
        return sets;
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
        if (options_.shares.empty()) add({.devices = {cards.cpu}, .last_resort = true});
    }

    const Inventory& inventory_;
    const ModelInfo& model_;
    const Workload& work_;
    const PlanOptions& options_;
    const double weight_bytes_ = work_.dense_bytes + work_.expert_bytes;
    std::vector<Arrangement> list_;
};

}  // namespace

std::vector<Arrangement> arrangements(const Inventory& inventory, const ModelInfo& model, const Workload& work,
                                      const PlanOptions& options) {
    return Lister(inventory, model, work, options).list();
}

int spillable(const Arrangement& arrangement, const ModelSizes& sizes) {
    return static_cast<int>(std::ranges::count_if(sizes.layers, [&](const ModelSizes::Layer& layer) {
        return arrangement.spill == Spill::layers || (arrangement.spill == Spill::experts && layer.routed_experts > 0);
    }));
}

// The CPU comes first, so that it has the embedding, which costs no time, and the cards have the head and the sampler.
Partition partition_of(const Arrangement& arrangement, const std::vector<double>& shares, int spilled,
                       const Inventory& inventory, const ModelSizes& sizes) {
    Partition partition{
        .devices = inventory.devices, .expert_device = arrangement.cpu, .thresholds = arrangement.thresholds};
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
