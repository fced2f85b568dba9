#include "models/plan/growth.h"

#include <algorithm>

namespace kerf {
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
    return longer.fits() && std::ranges::equal(longer.warnings, usual.warnings, {}, &Advice::kind, &Advice::kind) &&
           std::ranges::count(longer.warnings, Advice::Kind::overcommitted, &Advice::kind) == 0 &&
           longer.program->capacity().tokens == usual.program->capacity().tokens &&
           std::ranges::equal(longer.devices, usual.devices, is_same_work) &&
           std::ranges::none_of(longer.devices, crowds_the_host);
}

}  // namespace

// Plans are compared with the least cache, since by default that takes whatever the context leaves.
int grown_context(const Model& model, const PlanOptions& options, const CardFinder& cards, const Compiler& compiler) {
    PlanOptions tried = options;
    tried.grow_context = false;
    const Plan first = make_plan(model, tried, cards, compiler);
    if (!first.fits()) return 0;
    const auto plan_for = [&](int context) {
        tried.context = context;
        tried.cache_tokens = std::max(options.cache_tokens, context);
        return make_plan(model, tried, cards, compiler);
    };
    int context = first.program->capacity().context, grown = 0;
    const Plan usual = plan_for(context);
    const int limit =
        std::min({model.info().max_context, kMaxContext, options.cache_tokens ? options.cache_tokens : kMaxContext});
    while (context < limit) {
        context = std::min(2 * context, limit);
        if (!is_as_good(plan_for(context), usual)) break;
        grown = context;
    }
    return grown;
}

}  // namespace kerf
