#include "models/plan/search.h"

#include <algorithm>

#include "base/error.h"
#include "ggml/check/timing.h"
#include "models/plan/estimate.h"

namespace kerf {
namespace {

constexpr int kSmallestContext = 1024;
constexpr int kRoomyChunk = 512;  // another card is taken before steps get shorter than this

int smallest_halving(int context) {
    while (context / 2 >= kSmallestContext) context /= 2;
    return context;
}

int context_wanted(const Model& model, const PlanOptions& options) {
    if (options.context) return options.context;
    return std::min(
        {kDefaultContext, model.info().max_context, options.cache_tokens ? options.cache_tokens : INT32_MAX});
}

}  // namespace

Search::Search(const Model& model, const PlanOptions& options, const CardFinder& cards, const Compiler& compiler)
    : options_(options),
      inventory_(options, cards),
      fitter_(model, options, inventory_, compiler),
      wanted_(context_wanted(model, options)),
      work_(Workload::of(model)),
      arrangements_(kerf::arrangements(inventory_, model.info(), work_, options)) {}

int Search::least_context() const { return options_.context ? wanted_ : smallest_halving(wanted_); }

// The CPU is timed only once it comes to that.
Arrangement Search::with_mail_limit(Arrangement arrangement) const {
    if (arrangement.spill == Arrangement::Spill::experts)
        arrangement.thresholds.mailed_tokens =
            most_mailed_tokens(work_, inventory_.devices[arrangement.devices[0]],
                               cpu_multiply_adds_per_second(inventory_.devices[arrangement.cpu]));
    return arrangement;
}

Outcome Search::at(int context, Resorts resorts) const {
    Outcome outcome;
    std::vector<Arrangement> cramped, last_resorts;
    const auto fits = [&](const Arrangement& arrangement, int shortest_chunk) {
        try {
            Attempt attempt = fitter_.fit(arrangement, context, shortest_chunk);
            if (shortest_chunk == kRoomyChunk && !attempt.hopeless) cramped.push_back(arrangement);
            if (outcome.exists() && attempt.excess >= outcome.attempt.excess) return false;
            if (!attempt.fits() && !arrangement.last_resort) outcome.shortage = describe_needs(attempt);
            outcome.arrangement = arrangement;
            outcome.attempt = std::move(attempt);
        } catch (const Error& error) {
            if (error.status() != Status::unsupported) throw;
            if (!std::ranges::count(outcome.unsupported, error.what())) outcome.unsupported.emplace_back(error.what());
        }
        return outcome.fits();
    };
    for (const Arrangement& arrangement : arrangements_) {
        if (arrangement.last_resort) {
            if (resorts == Resorts::all) last_resorts.push_back(arrangement);
        } else if (fits(arrangement, kRoomyChunk)) {
            return outcome;
        }
    }
    for (const std::vector<Arrangement>* others : {&cramped, &last_resorts})
        for (const Arrangement& arrangement : *others)
            if (fits(with_mail_limit(arrangement), Fitter::kShortestChunk)) return outcome;
    return outcome;
}

Outcome Search::below(int context, Resorts resorts) const {
    const int smallest = smallest_halving(context);
    Outcome least = smallest < context ? at(smallest, resorts) : Outcome();
    for (context /= 2; least.fits() && context > smallest; context /= 2)
        if (Outcome larger = at(context, resorts); larger.fits()) return larger;
    return least;
}

int Search::fitting_context() const {
    if (!would_fit()) return 0;
    int context = wanted_;
    while (context > least_context() && !at(context).fits()) context /= 2;
    return context;
}

std::string Search::describe_needs(const Attempt& attempt) const {
    std::vector<std::string> needs;
    for (int pool = 0; pool < std::ssize(inventory_.pools); ++pool) {
        const Inventory::Pool& memory = inventory_.pools[pool];
        if (attempt.needs[pool].total() > 0 || attempt.need(pool) > memory.budget)
            needs.push_back(text("{} on {} ({} of it weights), where {} is free", bytes_text(attempt.need(pool)),
                                 memory.name, bytes_text(attempt.needs[pool].weights), bytes_text(memory.budget)));
    }
    const int context = attempt.compiled.program->capacity().context;
    return text("a context of {} tokens{} needs {}", context,
                options_.cache_tokens > context ? text(" in a cache of {}", options_.cache_tokens) : "",
                join(needs, ", and "));
}

}  // namespace kerf
