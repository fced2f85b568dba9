#include "cli/serve_context.h"

#include <algorithm>
#include <utility>

namespace kerf::cli {
namespace {

// Whether a plan for a longer context gives up nothing for it. The CPU's memory is everybody's, so half is left alone.
bool is_as_good(const Plan& longer, const Plan& usual) {
    const auto is_same_work = [](const Plan::Use& use, const Plan::Use& before) {
        return use.device.name() == before.device.name() && use.layers == before.layers && use.share == before.share &&
               use.expert_layers == before.expert_layers;
    };
    const auto crowds_the_host = [](const Plan::Use& use) {
        return use.device.kind != Device::cuda && use.footprint.cache > 0 && use.footprint.total() > use.budget / 2;
    };
    return longer.fits() && longer.warnings == usual.warnings &&
           longer.program->capacity().tokens == usual.program->capacity().tokens &&
           std::ranges::equal(longer.devices, usual.devices, is_same_work) &&
           std::ranges::none_of(longer.devices, crowds_the_host);
}

}  // namespace

// Plans are compared with the least cache, since by default that takes whatever the context leaves.
void grow_context(Loader& loader) {
    PlanOptions& chosen = loader.options().plan;
    LoadOptions tried = loader.options();
    const Plan first = loader.plan();
    if (!first.fits()) return;
    const auto plan_for = [&](int context) {
        tried.plan.context = context;
        tried.plan.cache_tokens = std::max(chosen.cache_tokens, context);
        return loader.model().plan(tried);
    };
    int context = first.program->capacity().context;
    const Plan usual = plan_for(context);
    const int limit = std::min(
        {loader.model().info().max_context, kMaxContext, chosen.cache_tokens ? chosen.cache_tokens : kMaxContext});
    while (context < limit) {
        context = std::min(2 * context, limit);
        if (!is_as_good(plan_for(context), usual)) return;
        chosen.context = context;
    }
}

}  // namespace kerf::cli
