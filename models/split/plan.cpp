#include "models/split/plan.h"

#include <algorithm>
#include <map>

#include "ggml/base/error.h"
#include "ggml/base/numeric.h"

namespace kerf {
namespace {

// For what the driver and cuBLAS take for themselves, and on the host for the tokenizer and the loader's strips.
constexpr uint64_t kMargin = uint64_t{512} << 20;
constexpr int kSmallestContext = 1024, kSmallestChunk = 64;
constexpr int kGpuChunk = 4096, kCpuChunk = 512, kLogitsChunk = 512;

// The devices to try, best first.
std::vector<Device> candidates(const PlanOptions& options, const std::function<std::vector<Device>()>& find_cards,
                               std::vector<std::string>& warnings) {
    const std::string& name = options.devices;
    if (name.find(',') != std::string::npos)
        throw Error(Status::unsupported,
                    "--devices {}: a model runs on one device; name one, or leave the choice to kerf", name);
    if (options.precise && name != "auto" && name != "cpu")
        throw Error(Status::invalid_argument, "--precise runs on the CPU, not on {}", name);
    if (options.precise) return {scalar_device(options.threads)};
    if (name == "cpu") return {cpu_device(options.threads)};

    std::vector<Device> usable;
    std::vector<std::string> names = {"cpu"};
    for (Device& card : find_cards()) {
        names.push_back(card.name());
        if (name != "auto" && name != card.name()) continue;
        if (options.threads) card.threads = options.threads;
        const std::string complaint = text("{} ({}) cannot be used: {}", card.name(), card.model, card.unusable);
        if (card.unusable.empty()) {
            usable.push_back(card);
        } else if (name == "auto") {
            warnings.push_back(complaint);
        } else {
            throw Error(Status::device, "{}", complaint);
        }
    }
    if (name != "auto" && usable.empty())
        throw Error(Status::not_found, "there is no device {}; this machine has {}", name, join(names, ", "));
    std::stable_sort(usable.begin(), usable.end(),
                     [](const Device& a, const Device& b) { return a.free_bytes > b.free_bytes; });
    if (name == "auto") usable.push_back(cpu_device(options.threads));
    return usable;
}

class Planner {
public:
    Planner(const Model& model, const PlanOptions& options)
        : options_(options),
          wanted_(options.context ? options.context : std::min(kDefaultContext, model.info().max_context)) {
        const Tensor logits = output(model.build(graph_));
        logits_ = logits.id;
        sampled_ = output(sample(logits)).id;
    }

    int wanted_context() const { return wanted_; }

    // The wanted context if it fits; else, unless the user named it, the largest halving that does.
    Plan on(const Device& device, uint64_t budget) const {
        Plan plan = with_context(device, budget, wanted_);
        if (plan.fits()) return plan;
        for (int context = wanted_ / 2; context >= kSmallestContext; context /= 2) {
            Plan smaller = with_context(device, budget, context);
            if (!smaller.fits()) continue;
            if (options_.context == 0) {
                smaller.warnings.push_back(text("the context is {} tokens, because {}", context, plan.refusal));
                return smaller;
            }
            plan.refusal += text("; --ctx {} fits", context);
            break;
        }
        if (options_.cache != CacheType::fp8 && !options_.precise &&
            with_context(device, budget, wanted_, CacheType::fp8).fits())
            plan.refusal += "; --kv-cache fp8 fits";
        return plan;
    }

private:
    // Gives up prefill speed, by shorter steps, before it gives up.
    Plan with_context(const Device& device, uint64_t budget, int context, std::optional<CacheType> cache = {}) const {
        const int preferred = options_.all_logits ? kLogitsChunk : device.kind == Device::cuda ? kGpuChunk : kCpuChunk;
        for (int chunk = std::min(options_.chunk ? options_.chunk : preferred, context);; chunk /= 2) {
            const int slots = options_.parallel, tokens = std::max(chunk, slots);
            const Capacity capacity{tokens,  options_.all_logits ? tokens : slots,   slots,
                                    context, slots * ceil_div(context, kPageTokens), cache.value_or(options_.cache)};
            Plan plan{compile(graph_, device, capacity), logits_, sampled_, budget};
            const Footprint needed = plan.program->footprint();
            if (needed.total() <= budget) return plan;
            if (!options_.chunk && chunk > kSmallestChunk && needed.weights + needed.cache < budget) continue;
            plan.refusal =
                text("on {} a context of {} tokens needs {} ({} of it weights) but {} is free", device.name(), context,
                     bytes_text(needed.total()), bytes_text(needed.weights), bytes_text(budget));
            return plan;
        }
    }

    const PlanOptions& options_;
    const int wanted_;
    Graph graph_;
    ValueId logits_, sampled_;
};

void warn_of_slow_kernels(Plan& plan) {
    std::map<std::string, std::vector<std::string>> weights_by_reason;
    for (const Placement& placement : plan.program->placements())
        if (!placement.declined.empty())
            weights_by_reason[text("the slow kernel {} ({})", placement.kernel, join(placement.declined, "; "))]
                .push_back(placement.weight->name());
    for (const auto& [reason, names] : weights_by_reason)
        plan.warnings.push_back(names.size() == 1
                                    ? text("{} runs on {}", names[0], reason)
                                    : text("{} and {} more weights run on {}", names[0], names.size() - 1, reason));
}

}  // namespace

Plan make_plan(const Model& model, const PlanOptions& options, const std::function<std::vector<Device>()>& cards) {
    if (options.memory.size() > 1)
        throw Error(Status::unsupported, "--memory has {} budgets, but a model runs on one device",
                    options.memory.size());
    std::vector<std::string> warnings, refusals;
    const std::vector<Device> devices = candidates(options, cards, warnings);
    const Planner planner(model, options);
    if (planner.wanted_context() > model.info().max_context)
        warnings.push_back(text("the context of {} tokens is beyond the {} that the model was made for",
                                planner.wanted_context(), model.info().max_context));

    Plan plan;
    for (const Device& device : devices) {
        const bool budgeted = !options.memory.empty() && &device == devices.data();
        Plan attempt =
            planner.on(device, budgeted ? options.memory[0] : device.free_bytes - std::min(device.free_bytes, kMargin));
        if (!attempt.fits()) refusals.push_back(attempt.refusal);
        if (attempt.fits() || !plan.program) plan = std::move(attempt);
        if (plan.fits()) break;
    }
    const Device& chosen = plan.program->device();
    if (!plan.fits()) {
        plan.refusal = "the model does not fit: " + join(refusals, "; ");
    } else if (!refusals.empty()) {
        warnings.push_back(text("running on {}, because {}", chosen.name(), join(refusals, "; ")));
    } else {
        for (const Device& other : devices)
            if (other.kind == Device::cuda && other.index != chosen.index)
                warnings.push_back(text("{0} stays idle; --devices {0} uses it instead", other.name()));
    }
    plan.warnings.insert(plan.warnings.begin(), warnings.begin(), warnings.end());
    warn_of_slow_kernels(plan);
    return plan;
}

}  // namespace kerf
