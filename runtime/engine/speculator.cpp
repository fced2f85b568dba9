#include "runtime/engine/speculator.h"

#include <algorithm>
#include <utility>

#include "runtime/engine/drafters/built_in.h"
#include "runtime/engine/drafters/lookup.h"
#include "runtime/engine/drafters/small_model.h"

namespace kerf {
namespace {

constexpr int kLongestProbeInterval = 32;  // rounds

}  // namespace

Speculator::Speculator(Stepper& stepper)
    : step_cost_(stepper.drafting().step_cost),
      fixed_drafts_(stepper.drafting().tokens),
      step_drafts_(stepper.program().capacity().drafts),
      vocabulary_(stepper.vocabulary()) {
    Drafting& drafting = stepper.drafting();
    const int slots = stepper.program().capacity().slots, most = fixed_drafts_ ? fixed_drafts_ : kMostDrafts;
    const auto add = [&](std::unique_ptr<Drafter> drafter) {
        reach_ = std::max(reach_, drafter->works_ahead() ? 2 * most + 1 : most);
        const Track fresh{Acceptance(*drafter)};
        sources_.push_back({std::move(drafter), std::vector(slots, fresh)});
    };
    if (drafting.guesses != kNoValue) add(std::make_unique<HeadDrafter>(stepper));
    if (drafting.model.program) {
        Plan plan{.program = std::move(drafting.model.program),
                  .logits = drafting.model.logits,
                  .sampled = drafting.model.sampled};
        add(std::make_unique<SmallModelDrafter>(std::move(plan), stepper, drafting.draft_cost));
    }
    if (drafting.lookup) add(std::make_unique<LookupDrafter>(slots));
}

void Speculator::forget(int slot) {
    for (Source& source : sources_) {
        source.drafter->forget(slot);
        source.tracks[slot] = {Acceptance(*source.drafter)};
    }
}

void Speculator::clear() noexcept {
    for (Source& source : sources_) {
        source.drafter->clear();
        for (Track& track : source.tracks) track = {Acceptance(*source.drafter)};
    }
}

Depth Speculator::depth(const Track& track, int evidence, int most, DraftCost draft_cost) const {
    std::array<double, kMostDrafts> chances{};
    for (int index = 0; index < most; ++index) chances[index] = track.acceptance.chance(evidence, index);
    return best_depth(std::span(chances).first(most), draft_cost, step_cost_, sequences_);
}

int Speculator::drafts_to_make(const Drafter& drafter, Track& track, int most) const {
    most = std::clamp(most, 0, drafter.most_drafts());
    if (fixed_drafts_ || drafter.cost().of(1) == 0 || most == 0) return most;
    if (const int drafts = depth(track, 0, most, drafter.cost()).drafts) {
        track.idle_rounds = 0;
        track.probe_after = 1;
        return drafts;
    }
    if (++track.idle_rounds < track.probe_after) return 0;
    track.idle_rounds = 0;
    track.probe_after = std::min(2 * track.probe_after, kLongestProbeInterval);
    return 1;
}

void Speculator::gather_proposals(Source& source, std::span<const Round> rounds, int most) {
    std::vector<Drafter::Ask> asks;
    for (const Round& round : rounds) {
        const Sequence& sequence = *round.sequence;
        Track& track = source.tracks[sequence.slot];
        track.acceptance.record(std::exchange(track.proposal, {}), std::span(sequence.tokens).subspan(track.position));
        track.position = sequence.length();
        int wanted = std::min(most, round.room);
        if (!source.drafter->works_ahead()) wanted = drafts_to_make(*source.drafter, track, wanted);
        if (wanted > 0)
            asks.push_back(
                {.sequence = &sequence, .sampling = round.sampling, .most = wanted, .proposal = &track.proposal});
    }
    if (!asks.empty()) source.drafter->propose(asks);
}

// What the drafts have cost is spent, so only their verification counts here. A fixed number of drafts comes from the
// first drafter that has any.
void Speculator::choose_drafts(Round& round) {
    Depth best;
    for (const Source& source : sources_) {
        const Track& track = source.tracks[round.sequence->slot];
        const std::vector<int>& tokens = track.proposal.tokens;
        if (fixed_drafts_) {
            if (round.drafts.empty()) round.drafts = tokens;
        } else if (const Depth own = depth(track, track.proposal.evidence, static_cast<int>(tokens.size()), {});
                   own.speedup > best.speedup) {
            best = own;
            round.drafts = std::span(tokens).first(own.drafts);
        }
    }
}

// A draft pass serves all the replies that want one, so they get the same number. A block takes one position more.
void Speculator::plan_ahead(Source& source, std::span<Round> rounds, int most) {
    const auto room_left = [](const Round& round) { return round.room - static_cast<int>(round.drafts.size()) - 1; };
    int passes = 0;
    for (Round& round : rounds) {
        round.ahead =
            drafts_to_make(*source.drafter, source.tracks[round.sequence->slot], std::min(most, room_left(round)));
        passes = std::max(passes, round.ahead);
    }
    for (Round& round : rounds) {
        round.ahead = round.ahead > 0 && room_left(round) >= passes ? passes : 0;
        round.guesses_common = keeps_to_common_tokens(round.sequence->tokens, vocabulary_);
    }
}

void Speculator::plan(std::span<Round> rounds, int most_drafts) {
    if (sources_.empty() || rounds.empty()) return;
    sequences_ = static_cast<int>(rounds.size());
    const int most = std::min({most_drafts, fixed_drafts_ ? fixed_drafts_ : kMostDrafts, step_drafts_ / sequences_});
    for (Source& source : sources_) gather_proposals(source, rounds, most);
    for (Round& round : rounds) choose_drafts(round);
    for (Source& source : sources_)
        if (source.drafter->works_ahead()) plan_ahead(source, rounds, most);
}

}  // namespace kerf
