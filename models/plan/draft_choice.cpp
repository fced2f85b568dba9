#include "models/plan/draft_choice.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/plan/search.h"

namespace kerf {
namespace {

size_t working_devices(const Outcome& outcome) {
    return std::ranges::count_if(outcome.attempt.compiled.parts, [](const auto& parts) { return !parts.empty(); });
}

// Whether it takes the same devices in the same way, and leaves no more to the CPU.
bool is_placed_as_well(const Outcome& outcome, const Outcome& plain) {
    const auto spilled = [](const Outcome& of) {
        const Partition& partition = of.attempt.partition;
        if (of.arrangement.spill == Arrangement::Spill::none) return 0;
        const bool cpu_first = partition.stages[0].devices[0] == of.arrangement.cpu;
        return partition.expert_layers + (cpu_first ? partition.stages[0].layers : 0);
    };
    const Arrangement &own = outcome.arrangement, &usual = plain.arrangement;
    return own.devices == usual.devices && own.mode == usual.mode && own.spill == usual.spill &&
           spilled(outcome) <= spilled(plain);
}

}  // namespace

DraftOptions chosen_drafts(const Model& model, const PlanOptions& options, const CardFinder& cards,
                           const Compiler& compiler) {
    DraftOptions wanted = options.draft;
    if (const std::string& reason = model.info().no_draft_head; wanted.head && !reason.empty()) {
        if (!wanted.optional)
            throw Error(Status::invalid_argument, "{} needs an MTP head: {}", setting(Setting::draft, "mtp"), reason);
        wanted.head = false;
    }
    if (!std::exchange(wanted.optional, false) || !wanted.any()) return wanted;

    PlanOptions tried = options;
    const auto search_with = [&](const DraftOptions& drafts) {
        tried.draft = drafts;
        return Search(model, tried, cards, compiler);
    };
    const int wanted_context = search_with({}).wanted_context();
    if (const Outcome usual = search_with(wanted).at(wanted_context, Resorts::none);
        usual.fits() && working_devices(usual) == 1)
        return wanted;

    Outcome plain = search_with({}).at(wanted_context);
    if (!plain.fits() && options.context == 0) plain = search_with({}).below(wanted_context);
    if (!plain.fits()) return {};
    const int context = plain.context();
    if (wanted.head) {
        if (const Outcome outcome = search_with(wanted).at(context);
            outcome.fits() && is_placed_as_well(outcome, plain))
            return wanted;
        wanted.head = false;
    }
    // Lookup takes some tens of megabytes, and is worth one more layer in RAM.
    const Outcome outcome = search_with(wanted).at(context);
    return outcome.fits() && working_devices(outcome) <= working_devices(plain) ? wanted : DraftOptions();
}

}  // namespace kerf
