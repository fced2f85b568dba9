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

void grow_context(Loader& loader) {
    const Plan usual = loader.plan();
    if (!usual.fits()) return;
    const int limit = std::min(loader.model().info().max_context, kMaxContext);
    int& chosen = loader.options().context;
    for (int context = usual.program->capacity().context; context < limit; context = chosen) {
        const int before = std::exchange(chosen, std::min(2 * context, limit));
        if (is_as_good(loader.plan(), usual)) continue;
        chosen = before;
        return;
    }
}

}  // namespace kerf::cli
