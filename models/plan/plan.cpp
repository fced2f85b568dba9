// Making a plan of what the search finds, and saying why: warnings, refusals and remedies.
#include "models/plan/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "models/plan/draft_choice.h"
#include "models/plan/estimate.h"
#include "models/plan/growth.h"
#include "models/plan/search.h"

namespace kerf {
namespace {

using Kind = Advice::Kind;

constexpr uint64_t kGiB = uint64_t{1} << 30;

class Planner {
public:
    Planner(const Model& model, const PlanOptions& options, const CardFinder& cards, const Compiler& compiler)
        : model_(model),
          options_(options),
          cards_(cards),
          compiler_(compiler),
          search_(model, options, cards, compiler) {}

    // Unless the user has named the context, it is halved until the model fits.
    Plan plan() const {
        std::vector<Advice> warnings;
        warnings.reserve(inventory_.warnings.size());
        for (const std::string& finding : inventory_.warnings) warnings.push_back({Kind::about_device, finding});
        if (wanted_ > model_.info().max_context)
            warnings.push_back(
                {Kind::untrained_context, text("the context of {} tokens is beyond the {} that the model was made for",
                                               wanted_, model_.info().max_context)});
        Outcome outcome = search_.at(wanted_);
        if (!outcome.exists()) throw Error(Status::unsupported, "{}", join(outcome.unsupported, "; "));
        std::optional<Advice> refusal;
        if (!outcome.fits()) {
            const std::string shortage = search_.describe_needs(outcome.attempt);
            Outcome smaller = search_.below(wanted_);
            if (smaller.fits() && options_.context == 0) {
                warnings.push_back({Kind::shorter_context,
                                    text("the context is {} tokens, because {}", smaller.context(), shortage),
                                    remedies(wanted_)});
                outcome = std::move(smaller);
            } else {
                refusal = Advice{Kind::does_not_fit, "the model does not fit: " + shortage, ways_to_fit()};
                offer_context_of(smaller, *refusal);
            }
        }
        if (outcome.fits()) {
            explain_choice(outcome, warnings);
            warn_of_slow_prompts(outcome.arrangement, warnings);
            warn_of_unstreamed_experts(outcome, warnings);
            outcome.attempt = search_.fitter().enlarge(std::move(outcome.attempt));
            warn_of_unused_mode(outcome, warnings);
            warn_of_unused_activations(outcome.attempt, warnings);
            warn_of_memory_and_idleness(outcome.attempt, warnings);
        }
        Plan plan = plan_of(std::move(outcome.attempt));
        add_estimates(outcome.arrangement, plan);
        plan.refusal = std::move(refusal);
        plan.warnings = std::move(warnings);
        return plan;
    }

private:
    // Changes to the options, each of which has been tried and makes this context fit.
    std::vector<Remedy> remedies(int context, Resorts resorts = Resorts::all) const {
        std::vector<Remedy> found;
        for (const auto& [remedy, changed] : changes())
            if (Search(model_, changed, cards_, compiler_).at(context, resorts).fits()) found.push_back(remedy);
        return found;
    }

    // Those that avert a refusal, if need be with a shorter context.
    std::vector<Remedy> ways_to_fit() const {
        std::vector<Remedy> found;
        for (const auto& [remedy, changed] : changes())
            if (const int context = Search(model_, changed, cards_, compiler_).fitting_context())
                found.emplace_back(remedy).shorter_context = context < wanted_ ? context : 0;
        return found;
    }

    static void offer_context_of(const Outcome& smaller, Advice& advice) {
        if (smaller.fits())
            advice.remedies.insert(advice.remedies.begin(), {Setting::context, std::to_string(smaller.context())});
    }

    // The changes that might need less memory, and the options that each gives.
    std::vector<std::pair<Remedy, PlanOptions>> changes() const {
        std::vector<std::pair<Remedy, PlanOptions>> found;
        const auto consider = [&](bool applies, const Remedy& remedy, const auto& change) {
            if (applies) change(found.emplace_back(remedy, options_).second);
        };
        const std::string with_cpu = options_.devices + ",cpu";
        const bool confined = inventory_.named && !options_.precise;
        consider(options_.cache != CacheType::fp8 && !options_.precise, {Setting::kv_cache, "fp8"},
                 [](PlanOptions& o) { o.cache = CacheType::fp8; });
        consider(options_.parallel > 1, {Setting::parallel, "1"}, [](PlanOptions& o) { o.parallel = 1; });
        consider(options_.cache_tokens > 0, {Setting::cache_tokens}, [](PlanOptions& o) { o.cache_tokens = 0; });
        consider(model_.info().vision && options_.image_tokens, {Setting::image_tokens, "0"},
                 [](PlanOptions& o) { o.image_tokens = 0; });
        consider(options_.draft.head || options_.draft.model, {Setting::draft, "lookup"},
                 [](PlanOptions& o) { o.draft = {.lookup = true}; });
        consider(!options_.shares.empty(), {Setting::split}, [](PlanOptions& o) { o.shares.clear(); });
        consider(options_.mode.has_value(), {Setting::split_mode}, [](PlanOptions& o) { o.mode.reset(); });
        consider(confined && inventory_.cpus().empty(), {Setting::devices, with_cpu},
                 [&](PlanOptions& o) { o.devices = with_cpu; });
        consider(confined && options_.memory.empty() && options_.shares.empty() && !has_absent_cards(),
                 {Setting::devices, "auto"}, [](PlanOptions& o) { o.devices = "auto"; });
        return found;
    }

    bool has_absent_cards() const {
        return std::ranges::any_of(inventory_.devices, [](const Device& device) { return !device.label.empty(); });
    }

    // What is slower about the outcome than about the first choice. Empty if nothing much is.
    std::string describe_concession(const Outcome& outcome) const {
        const Arrangement& arrangement = outcome.arrangement;
        const Partition& partition = outcome.attempt.partition;
        const size_t layers = model_.info().sizes.layers.size();
        if (arrangement.last_resort && arrangement.spill != Arrangement::Spill::none) {
            const bool cpu_first = partition.stages[0].devices[0] == arrangement.cpu;
            if (partition.expert_layers)
                return text("the experts of {} of {} layers stay in RAM", partition.expert_layers, layers);
            if (cpu_first && partition.stages[0].layers)
                return text("{} of {} layers run on the CPU", partition.stages[0].layers, layers);
            if (cpu_first) return "the embedding stays in RAM";
        }
        if (arrangement.second_mode)
            return text("the split is by {}", arrangement.mode == SplitMode::layer ? "layers" : "tensors");
        if (!arrangement.last_resort && outcome.unsupported.empty()) return "";
        return "running on " + outcome.attempt.compiled.program->device().name();
    }

    void explain_choice(const Outcome& outcome, std::vector<Advice>& warnings) const {
        const std::string concession = describe_concession(outcome);
        if (concession.empty()) return;
        std::vector<std::string> reasons = outcome.unsupported;
        if (!outcome.shortage.empty()) reasons.insert(reasons.begin(), outcome.shortage);
        Advice advice{Kind::slower_arrangement, text("{}, because {}", concession, join(reasons, "; "))};
        if (outcome.arrangement.last_resort) {
            advice.remedies = remedies(outcome.context(), Resorts::none);
            offer_context_of(search_.below(outcome.context(), Resorts::none), advice);
        }
        warnings.push_back(std::move(advice));
    }

    // A split by tensors that gives the shortest round may yet be bound by the link while it reads a prompt.
    void warn_of_slow_prompts(const Arrangement& chosen, std::vector<Advice>& warnings) const {
        if (options_.mode || chosen.second_mode || !chosen.estimate || chosen.estimate->mode != SplitMode::tensor)
            return;
        const Device& card = inventory_.devices[chosen.devices[0]];
        const Estimate alone = estimate(search_.workload(), {card}, SplitMode::tensor, {1});
        const auto layers = std::ranges::find_if(search_.arrangements(), [&](const Arrangement& each) {
            return each.devices == chosen.devices && each.spill == chosen.spill && each.mode == SplitMode::layer;
        });
        const auto percent = [&](const Estimate& split) { return 100 * split.prefill / alone.prefill; };
        if (percent(*chosen.estimate) >= 90 || percent(*layers->estimate) <= percent(*chosen.estimate)) return;
        warnings.push_back(
            {Kind::slower_arrangement,
             text("over this link, prompts are read at about {:.0f}% of one card's speed, for faster replies; "
                  "{} would read them at {:.0f}%",
                  percent(*chosen.estimate), setting(Setting::split_mode, "layer"), percent(*layers->estimate))});
    }

    // The shortest steps need no pinned copy of the experts in RAM, because the cards then never fetch them.
    void warn_of_unstreamed_experts(const Outcome& outcome, std::vector<Advice>& warnings) const {
        const int tokens = outcome.attempt.compiled.program->capacity().tokens;
        if (outcome.attempt.partition.expert_layers == 0 || tokens > Fitter::kShortestChunk) return;
        const Attempt usual = search_.fitter().fit(outcome.arrangement, outcome.context(), kMaxContext);
        const int usual_tokens = usual.compiled.program->capacity().tokens;
        if (usual_tokens == tokens) return;
        std::string finding = text(
            "prompts are slow: they go in steps of {} tokens, with the experts in RAM run by the CPU, because in "
            "steps of {} {}",
            tokens, usual_tokens, search_.describe_needs(usual));
        const uint64_t on_host = usual.need(inventory_.host_pool);
        if (on_host == inventory_.pools[inventory_.host_pool].budget + usual.excess)  // nothing else is short
            finding += text("; a budget of {}G for the CPU avoids that", (on_host + kGiB - 1) / kGiB);
        warnings.push_back({Kind::short_steps, std::move(finding)});
    }

    void warn_of_unused_mode(const Outcome& outcome, std::vector<Advice>& warnings) const {
        if (!options_.mode) return;
        const auto is_working = [](const auto& parts) { return !parts.empty(); };
        if (std::ranges::count_if(outcome.attempt.compiled.parts, is_working) == 1) {
            warnings.push_back(
                {Kind::unused_option, text("{} has no effect: the model runs on {} alone", setting(Setting::split_mode),
                                           outcome.attempt.compiled.program->device().name())});
        } else if (options_.mode == SplitMode::tensor && outcome.arrangement.spilled) {
            warnings.push_back(
                {Kind::unused_option, text("{} does not apply to the CPU beside a card: it takes {} whole layers of {}",
                                           setting(Setting::split_mode, "tensor"), *outcome.arrangement.spilled,
                                           model_.info().sizes.layers.size())});
        }
    }

    void warn_of_unused_activations(const Attempt& attempt, std::vector<Advice>& warnings) const {
        const auto is_working = [&](int device) { return !attempt.compiled.parts[device].empty(); };
        if (options_.activations == Activations::automatic || std::ranges::any_of(inventory_.cards(), is_working))
            return;
        warnings.push_back(
            {Kind::unused_option, text("{} has no effect: it is for GPUs, and the model runs on {}",
                                       setting(Setting::activations), attempt.compiled.program->device().name())});
    }

    void warn_of_memory_and_idleness(const Attempt& attempt, std::vector<Advice>& warnings) const {
        for (int pool = 0; pool < std::ssize(inventory_.pools); ++pool)
            if (const Inventory::Pool& memory = inventory_.pools[pool]; attempt.need(pool) > memory.free)
                warnings.push_back(
                    {Kind::overcommitted, text("the plan takes {} on {}, which is within {}, but only {} is free now",
                                               bytes_text(attempt.need(pool)), memory.name, setting(Setting::memory),
                                               bytes_text(memory.free))});
        const std::vector<int> cards = inventory_.cards();
        const auto is_idle = [&](int device) { return attempt.compiled.parts[device].empty(); };
        if (!cards.empty() && std::ranges::all_of(cards, is_idle)) return;  // which has been explained
        for (const int device : cards.empty() ? inventory_.cpus() : cards) {
            if (!is_idle(device)) continue;
            const std::string name = inventory_.devices[device].name();
            const std::string with_it = text("{},{}", attempt.compiled.program->device().name(), name);
            if (inventory_.named || !options_.shares.empty())
                warnings.push_back({Kind::idle_device, name + " stays idle: its share comes to nothing"});
            else
                warnings.push_back({Kind::idle_device,
                                    name + " stays idle, since it would add little speed or none",
                                    {{Setting::devices, with_it}}});
        }
    }

    void add_estimates(const Arrangement& chosen, Plan& plan) const {
        for (const Arrangement& each : search_.arrangements()) {
            if (!each.estimate || each.spill != Arrangement::Spill::none) continue;
            if (each.devices == chosen.devices && each.mode == chosen.mode && each.spill == chosen.spill)
                plan.chosen_estimate = plan.estimates.size();
            plan.estimates.push_back(*each.estimate);
        }
    }

    Plan plan_of(Attempt attempt) const {
        Plan plan{std::move(attempt.compiled.program), attempt.logits, attempt.sampled, attempt.parallel};
        plan.images = std::move(attempt.images);
        plan.no_images = std::move(attempt.no_images);
        plan.drafting = std::move(attempt.drafting);
        const Partition& partition = attempt.partition;
        plan.thresholds = partition.thresholds;
        for (int device = 0; device < std::ssize(inventory_.devices); ++device)
            plan.devices.push_back({inventory_.devices[device], attempt.compiled.parts[device],
                                    attempt.footprints[device], inventory_.budget(device)});
        plan.devices[partition.expert_device].expert_layers = partition.expert_layers;
        std::set<int> pools;
        for (const Partition::Stage& stage : partition.stages) {
            for (size_t rank = 0; rank < stage.devices.size(); ++rank) {
                Plan::Use& use = plan.devices[stage.devices[rank]];
                use.layers = stage.layers;
                use.share = stage.shares[rank] / total_of(stage.shares);
                if (pools.insert(inventory_.pool_of[stage.devices[rank]]).second) plan.budget += use.budget;
            }
        }
        if (partition.expert_layers && !pools.contains(inventory_.host_pool))
            plan.budget += inventory_.pools[inventory_.host_pool].budget;
        for (int pool = 0; pool < std::ssize(inventory_.pools); ++pool) {
            Plan::Claim& claim = plan.claims[pool == inventory_.host_pool ? kHostMemory : inventory_.pools[pool].name];
            claim.bytes += attempt.need(pool);
            claim.budget += inventory_.pools[pool].budget;
        }
        if (!inventory_.named) std::erase_if(plan.devices, [](const Plan::Use& use) { return use.parts.empty(); });
        return plan;
    }

    const Model& model_;
    const PlanOptions& options_;
    const CardFinder& cards_;
    const Compiler& compiler_;
    const Search search_;
    const Inventory& inventory_ = search_.inventory();
    const int wanted_ = search_.wanted_context();
};

void warn_of_slow_kernels(Plan& plan) {
    std::map<std::string, std::vector<std::string>> weights_by_reason;
    for (const Placement& placement : plan.program->placements())
        if (!placement.declined.empty())
            weights_by_reason[text("the slow kernel {} ({})", placement.kernel, join(placement.declined, "; "))]
                .push_back(placement.weight->name());
    for (const auto& [reason, names] : weights_by_reason)
        plan.warnings.push_back({Kind::slow_kernel, names.size() == 1 ? text("{} runs on {}", names[0], reason)
                                                                      : text("{} and {} more weights run on {}",
                                                                             names[0], names.size() - 1, reason)});
}

}  // namespace

void Plan::check_fits() const {
    if (refusal) throw Error(Status::out_of_memory, "{}", refusal->message());
}

uint64_t Plan::memory() const {
    uint64_t bytes = 0;
    for (const Use& use : devices) bytes += use.footprint.total();
    return bytes;
}

Plan make_plan(const Model& model, const PlanOptions& options, const CardFinder& cards, const Compiler& compiler) {
    std::optional<std::vector<Device>>
        found;  // once: every remedy is tried on the same machine, and opens no more cards
    const CardFinder remembered = [&](const std::string& /*list*/) {
        return found ? *found : found.emplace(cards(options.devices));
    };
    PlanOptions chosen = options;
    chosen.draft = chosen_drafts(model, options, remembered, compiler);
    if (options.grow_context && options.context == 0)
        chosen.context = grown_context(model, chosen, remembered, compiler);
    Plan plan = Planner(model, chosen, remembered, compiler).plan();
    if (plan.fits() && options.draft.head && !chosen.draft.head && model.info().no_draft_head.empty())
        plan.warnings.push_back(
            {Kind::unused_draft_head,
             text("the MTP head is left out, because its memory would cost context or speed; {} takes it even so",
                  setting(Setting::draft, "mtp"))});
    warn_of_slow_kernels(plan);
    return plan;
}

bool would_fit(const Model& model, const PlanOptions& options, const CardFinder& cards, const Compiler& compiler) {
    PlanOptions least = options;
    if (options.draft.optional) least.draft = {};
    return Search(model, least, cards, compiler).would_fit();
}

}  // namespace kerf
