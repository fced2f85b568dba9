#include "models/plan/drafting.h"

#include <algorithm>
#include <set>

#include "models/model.h"

namespace kerf {

// Each draft has a row of logits and a row in every recurrent state's log, up to 4 MiB in all. The more sequences there
// are, the fewer drafts pay, so by default many sequences share what three could use.
int DraftOptions::in_a_step(int sequences) const {
    if (!any()) return 0;
    return tokens ? tokens * sequences : std::clamp(3 * sequences, kMostDrafts, 3 * kMostDrafts);
}

std::vector<std::string> Drafting::drafters() const {
    std::vector<std::string> names;
    if (guesses != kNoValue) names.emplace_back(block ? "dflash" : "mtp");
    if (model.program) names.emplace_back("model");
    if (lookup) names.emplace_back("lookup");
    return names;
}

Drafting::SeparateModel compile_drafter(const Model& model, const Device& device, Capacity capacity,
                                        const Compiler& compiler) {
    constexpr int kStepTokens = 512;
    capacity.drafts += capacity.slots;  // the last token of each sequence may count as one
    capacity.tokens = std::max(kStepTokens, 2 * capacity.drafts);
    capacity.outputs = capacity.slots;
    const int layers = static_cast<int>(model.info().sizes.layers.size());
    const SplitModel whole = model.split({.devices = {device}, .stages = {{{0}, {1}, layers}}});
    return {compile_split(whole.split, capacity, compiler).program, whole.logits, whole.sampled};
}

// A stage's ranks work side by side, so the first stands for them all.
void estimate_costs(Drafting& drafting, const Partition& partition,
                    const std::vector<std::vector<const Program*>>& parts) {
    std::set<int> devices;
    for (const Partition::Stage& stage : partition.stages) devices.insert(stage.devices[0]);
    if (partition.expert_layers) devices.insert(partition.expert_device);
    StepCost draft;
    for (const int device : devices) {
        for (const Program* part : parts[device]) {
            const size_t trunk = part->graph().trunk_ops();
            drafting.step_cost.add(*part, {0, trunk});
            draft.add(*part, {trunk, part->graph().ops.size()});
        }
    }
    if (const Program* model = drafting.model.program.get()) draft.add(*model, {0, model->graph().ops.size()});
    const double first = draft(1) / drafting.step_cost(1);
    drafting.draft_cost = {.each = first};
    if (drafting.block == 0) return;
    const double whole_block = draft(1 + drafting.block) / drafting.step_cost(1);
    drafting.draft_cost = {.once = first, .each = (whole_block - first) / drafting.block};
}

}  // namespace kerf
