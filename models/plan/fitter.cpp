#include "models/plan/fitter.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/numeric.h"
#include "base/setting.h"
#include "base/text.h"
#include "ggml/graph/short_head.h"

namespace kerf {
namespace {

using Spill = Arrangement::Spill;

// Scratch for longer steps would push more of a model that spills out to the CPU. Experts in RAM cross the bus once
// for each step, so theirs stay fairly long.
int preferred_chunk(const Arrangement& arrangement, const Inventory& inventory, bool all_logits) {
    constexpr int kGpuChunk = 4096, kStreamedChunk = 2048, kCpuChunk = 512, kLogitsChunk = 512;
    if (all_logits) return kLogitsChunk;
    if (arrangement.spill == Spill::experts) return kStreamedChunk;
    const bool cards_alone =
        arrangement.spill == Spill::none && inventory.devices[arrangement.devices[0]].kind == Device::cuda;
    return cards_alone ? kGpuChunk : kCpuChunk;
}

// Recurrent states and window rings cannot be rewound.
bool needs_snapshots(const Graph& graph) {
    return std::ranges::any_of(graph.states,
                               [](const State& state) { return state.kind != State::keys_values || state.window > 0; });
}

bool would_copy_short_head(const Attempt& attempt) {
    return std::ranges::any_of(attempt.compiled.parts, [](const std::vector<const Program*>& parts) {
        return std::ranges::any_of(parts,
                                   [](const Program* part) { return copy_of_short_head(part->graph()) != nullptr; });
    });
}

}  // namespace

Attempt Fitter::fit(const Arrangement& arrangement, int context, int shortest_chunk) const {
    int chunk = std::min(
        options_.chunk ? options_.chunk : preferred_chunk(arrangement, inventory_, options_.all_logits), context);
    std::vector<int> devices = arrangement.devices;
    if (arrangement.spill != Spill::none) devices.push_back(arrangement.cpu);
    while (true) {
        const Capacity capacity = capacity_for(context, chunk);
        Attempt tried = arrangement.spill == Spill::none || arrangement.spilled
                            ? balance(arrangement, arrangement.spilled.value_or(0), capacity)
                            : spill_least(arrangement, capacity);
        if (tried.fits()) return tried;
        auto [room, scratch] = room_and_scratch(tried, devices);
        tried.hopeless = room <= 0 || options_.chunk || chunk <= kShortestChunk;
        if (tried.hopeless || chunk <= shortest_chunk) return tried;
        do {  // half the tokens take at least half the scratch
            chunk /= 2;
            scratch /= 2;
        } while (chunk > shortest_chunk && scratch > room);
    }
}

Capacity Fitter::capacity_for(int context, int chunk) const {
    Capacity capacity{.tokens = chunk,
                      .context = context,
                      .pages = ceil_div(std::max(context, options_.cache_tokens), kPageTokens),
                      .cache = options_.cache};
    set_sequences(capacity, std::max(options_.parallel, 1));
    return capacity;
}

void Fitter::set_sequences(Capacity& capacity, int sequences) const {
    capacity.slots = sequences;
    capacity.tokens = std::max(capacity.tokens, sequences);
    capacity.drafts = std::min(options_.draft.in_a_step(sequences), capacity.tokens - sequences);
    capacity.outputs = options_.all_logits ? capacity.tokens : sequences + capacity.drafts;
}

// How many of the `units` by which `large` exceeds `small` fit in `share` of the memory that `small` leaves. The
// host's memory is everybody's, and snapshots need it too, so there the share is halved.
int Fitter::affordable(const Attempt& small, const Attempt& large, int units, double share) const {
    double fraction = 1;
    for (int pool = 0; pool < std::ssize(inventory_.pools); ++pool) {
        if (large.need(pool) <= small.need(pool)) continue;
        const Inventory::Pool& memory = inventory_.pools[pool];
        const double room = static_cast<double>(memory.budget - small.need(pool)) * share;
        const bool is_common = pool == inventory_.host_pool && !memory.given;
        fraction =
            std::min(fraction, room / (is_common ? 2 : 1) / static_cast<double>(large.need(pool) - small.need(pool)));
    }
    return static_cast<int>(fraction * units);
}

// Adds up to `units` of something, which `resize(capacity, units)` puts into a capacity. Memory grows with them in
// nearly a straight line, so the first estimate is seldom corrected.
template <class Resize>
Attempt Fitter::grow(Attempt small, int units, double share, Resize resize) const {
    while (units > 0) {
        Capacity capacity = small.compiled.program->capacity();
        resize(capacity, units);
        Attempt large = attempt(small.partition, capacity);
        large.parallel = small.parallel;
        const int fitting = affordable(small, large, units, share);
        if (fitting == units) return large;
        units = fitting;
    }
    return small;
}

Attempt Fitter::enlarge(Attempt least) const {
    constexpr int kAutomaticParallel = 4;
    constexpr double kShareForSnapshots = 0.25, kShareForShortHead = 0.25;
    Attempt grown = std::move(least);
    if (options_.parallel == 0) {
        grown = grow(std::move(grown), kAutomaticParallel - 1, 1,
                     [this](Capacity& capacity, int more) { set_sequences(capacity, capacity.slots + more); });
    }
    const Capacity usual = grown.compiled.program->capacity();
    grown.parallel = usual.slots;
    const Program& program = *grown.compiled.program;
    const bool on_card = program.device().kind == Device::cuda;
    if (options_.snapshot_slots && on_card && needs_snapshots(program.graph()))
        grown = grow(std::move(grown), usual.slots, kShareForSnapshots,
                     [](Capacity& capacity, int more) { capacity.slots += more; });
    if (on_card && would_copy_short_head(grown))
        grown = grow(std::move(grown), 1, kShareForShortHead,
                     [](Capacity& capacity, int /*more*/) { capacity.copies_short_head = true; });
    if (options_.cache_tokens || options_.parallel == 0) return grown;
    const int64_t most_pages = std::min<int64_t>(int64_t{usual.pages} * usual.slots, kMaxCacheTokens / kPageTokens);
    return grow(std::move(grown), static_cast<int>(most_pages) - usual.pages, 1,
                [](Capacity& capacity, int more) { capacity.pages += more; });
}

// A bisection for the fewest layers with which the cards fit. Whether the CPU then does is left to the caller.
Attempt Fitter::spill_least(const Arrangement& arrangement, const Capacity& capacity) const {
    int enough = spillable(arrangement, model_.info().sizes);
    Attempt best = balance(arrangement, enough, capacity);
    if (!fit_on(best, arrangement.devices)) return best;
    for (int too_few = -1; too_few + 1 < enough;) {
        const int middle = (too_few + enough + 1) / 2;
        if (Attempt tried = balance(arrangement, middle, capacity); fit_on(tried, arrangement.devices)) {
            best = std::move(tried);
            enough = middle;
        } else {
            too_few = middle;
        }
    }
    return best;
}

// The arrangement's shares if they fit. Else each is scaled by how much more its device could take, a few times over:
// what is replicated, and what comes in whole heads or layers, does not follow the shares exactly.
Attempt Fitter::balance(const Arrangement& arrangement, int spilled, const Capacity& capacity) const {
    constexpr int kCorrections = 4;
    constexpr double kResolution = 1000;
    const std::vector<int>& devices = arrangement.devices;
    const bool free_to_choose = !arrangement.shares_given && devices.size() > 1;
    std::vector<double> shares = arrangement.shares;
    for (int corrections = 0;; ++corrections) {
        Attempt tried = attempt(partition_of(arrangement, shares, spilled, inventory_, model_.info().sizes), capacity);
        if (!free_to_choose || fit_on(tried, devices) || corrections == kCorrections) return tried;
        // While a device has room, one correction is made even in vain, so that a refusal does not blame the others.
        const auto [left, scratch] = room_and_scratch(tried, devices);
        const auto has_room = [&](int device) { return fit_on(tried, {device}); };
        if (scratch > left && (corrections > 0 || std::ranges::none_of(devices, has_room))) return tried;

        std::vector<double> corrected = shares;
        for (size_t at = 0; at < devices.size(); ++at) {
            const Footprint& need = tried.needs[inventory_.pool_of[devices[at]]];
            const auto budget = static_cast<double>(inventory_.budget(devices[at]));
            const double room = std::max(budget - static_cast<double>(need.scratch), 1.0);
            if (need.weights + need.cache > 0) corrected[at] *= room / static_cast<double>(need.weights + need.cache);
        }
        const double total = total_of(corrected);
        for (double& share : corrected) share = std::max(std::round(kResolution * share / total), 1.0);
        if (corrected == shares) return tried;
        shares = std::move(corrected);
    }
}

Attempt Fitter::attempt(Partition partition, const Capacity& capacity) const {
    partition.draft_head = options_.draft.head;
    const SplitModel model = model_.split(partition);
    Attempt made{std::move(partition), compile_split(model.split, capacity, compiler_), model.logits, model.sampled};
    made.parallel = capacity.slots;
    add_drafting(made, model, capacity);
    add_vision(made, capacity.context);
    made.needs.resize(inventory_.pools.size());
    for (size_t device = 0; device < inventory_.devices.size(); ++device) {
        Footprint& footprint = made.footprints.emplace_back();
        for (const Program* part : made.compiled.parts[device]) footprint += part->footprint();
        made.needs[inventory_.pool_of[device]] += {footprint.weights, footprint.cache, footprint.scratch};
        made.needs[inventory_.host_pool].host += footprint.host;
    }
    for (int pool = 0; pool < std::ssize(made.needs); ++pool)
        made.excess += made.need(pool) - std::min(made.need(pool), inventory_.pools[pool].budget);
    return made;
}

// A separate drafter is small, so it stays whole, with the output head.
void Fitter::add_drafting(Attempt& attempt, const SplitModel& model, const Capacity& capacity) const {
    const DraftOptions& options = options_.draft;
    if (!options.any()) return;
    Drafting& drafting = attempt.drafting = {.tokens = options.tokens,
                                             .lookup = options.lookup,
                                             .guesses = model.guesses,
                                             .head_logits = model.head_logits,
                                             .block = options.head ? model_.info().draft_block : 0};
    const int device = attempt.partition.stages.back().devices[0];
    if (options.model)
        drafting.model = compile_drafter(*options.model, inventory_.devices[device], capacity, compiler_);
    estimate_costs(drafting, attempt.partition, attempt.compiled.parts);
    if (options.model) attempt.compiled.parts[device].push_back(drafting.model.program.get());
}

// The tower is small, so it stays whole. It goes with the output head, which is on a card if anything is.
void Fitter::add_vision(Attempt& attempt, int context) const {
    const std::shared_ptr<const VisionTower>& tower = model_.info().vision;
    if (!tower || options_.image_tokens == 0) {
        attempt.no_images = tower ? text("{} leaves its vision tower out", setting(Setting::image_tokens, "0"))
                                  : model_.info().no_vision;
        return;
    }
    const int device = attempt.partition.stages.back().devices[0], cell = tower->format.cell();
    const auto made_for = static_cast<int>(ceil_div(tower->format.max_pixels, cell * cell));
    attempt.images = std::make_unique<ImageEncoder>(tower, inventory_.devices[device],
                                                    std::min({options_.image_tokens, made_for, context}), compiler_);
    attempt.compiled.parts[device].push_back(&attempt.images->program());
}

std::pair<double, double> Fitter::room_and_scratch(const Attempt& attempt, std::vector<int> devices) const {
    for (int& device : devices) device = inventory_.pool_of[device];
    double room = 0, scratch = 0;
    for (const int pool : std::set(devices.begin(), devices.end())) {
        const Footprint& need = attempt.needs[pool];
        room += static_cast<double>(inventory_.pools[pool].budget) - static_cast<double>(need.weights + need.cache);
        scratch += static_cast<double>(need.scratch);
    }
    return {room, scratch};
}

bool Fitter::fit_on(const Attempt& attempt, const std::vector<int>& devices) const {
    return std::ranges::all_of(
        devices, [&](int device) { return attempt.need(inventory_.pool_of[device]) <= inventory_.budget(device); });
}

}  // namespace kerf
