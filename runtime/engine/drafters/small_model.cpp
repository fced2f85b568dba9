#include "runtime/engine/drafters/small_model.h"

#include <algorithm>

#include "runtime/engine/scheduler.h"

namespace kerf {
namespace {

// For recurrent states at the turns of a chat, without which each turn would be read from its start.
constexpr uint64_t kSnapshotMemory = uint64_t{256} << 20;

}  // namespace

SmallModelDrafter::SmallModelDrafter(Plan plan, const Stepper& target, DraftCost cost)
    : stepper_(std::move(plan), {}),
      cache_(stepper_.program(), kSnapshotMemory),
      cost_(cost),
      vocabulary_(target.vocabulary()),
      rewindable_(stepper_.program().state_bytes(StateOf::slot) == 0),
      sequences_(target.program().capacity().slots) {}

void SmallModelDrafter::forget(int slot) {
    if (sequences_[slot].slot != kNoSlot) cache_.release(sequences_[slot], true);
    sequences_[slot] = {};
}

void SmallModelDrafter::clear() noexcept {
    for (Sequence& sequence : sequences_) sequence = {};
    cache_.clear();
}

Sequence* SmallModelDrafter::follow(const Ask& ask) {
    const Sequence& target = *ask.sequence;
    Sequence& own = sequences_[target.slot];
    if (own.tokens.empty()) own = {.prompt_length = target.prompt_length, .turns = target.turns, .salt = target.salt};
    for (const int token : std::span(target.tokens).subspan(own.tokens.size()))
        own.tokens.push_back(token >= 0 && token < stepper_.vocabulary() ? token : 0);
    if (own.slot == kNoSlot && !cache_.admit(own, own.prompt_length - 1, 0)) return nullptr;
    return cache_.reserve(own, ask.most - 1) ? &own : nullptr;
}

Feed SmallModelDrafter::feed_of(const Ask& ask, int start, std::span<const int> tokens) const {
    const Sequence& own = sequences_[ask.sequence->slot];
    const Sampling& wanted = *ask.sampling;
    return {.slot = own.slot,
            .start = start,
            .tokens = tokens,
            .pages = own.pages,
            .outputs = 1,
            .sampling = {.temperature = wanted.temperature,
                         .top_k = wanted.top_k,
                         .top_p = wanted.top_p,
                         .min_p = wanted.min_p,
                         .vocabulary = std::min(wanted.vocabulary, vocabulary_),
                         .seed = wanted.seed}};
}

// Gives a draw for each feed, and takes back all that was fed as drafts.
std::span<const int> SmallModelDrafter::run() {
    stepper_.launch(feeds_);
    const std::span<const int> drawn = stepper_.collect();
    if (!rewindable_) stepper_.keep_drafts(std::vector<int>(feeds_.size()));
    return drawn;
}

// One step over what is new in each sequence, which also gives the first draft of those that it brings to their end.
// A long prompt so takes several rounds, and holds up no other request. Returns the asks that have a draft.
std::vector<const Drafter::Ask*> SmallModelDrafter::catch_up(std::span<const Ask> asks) {
    std::vector<const Ask*> followed;
    std::vector<int> unread;
    for (const Ask& ask : asks) {
        if (const Sequence* own = follow(ask)) {
            followed.push_back(&ask);
            unread.push_back(own->length() - own->computed);
        }
    }
    if (followed.empty()) return {};
    const std::vector<int> shares = share_tokens(unread, stepper_.program().capacity().tokens);
    feeds_.clear();
    for (size_t i = 0; i < followed.size(); ++i) {
        const Sequence& own = sequences_[followed[i]->sequence->slot];
        int end = own.computed + shares[i];
        if (!own.snapshot_points.empty()) end = std::min(end, own.snapshot_points.begin()->first);
        if (!rewindable_ && end - own.computed > kLongestDraftedRun) end = std::min(end, own.length() - 2);
        Feed& feed = feeds_.emplace_back(
            feed_of(*followed[i], own.computed, std::span(own.tokens).subspan(own.computed, end - own.computed)));
        feed.drafts = !rewindable_ && end == own.length() && feed.tokens.size() > 1;
    }
    const std::span<const int> drawn = run();
    std::vector<const Ask*> drafting;
    for (size_t i = 0; i < followed.size(); ++i) {
        Sequence& own = sequences_[followed[i]->sequence->slot];
        cache_.commit(own, feeds_[i].certain());
        if (own.computed + feeds_[i].drafts < own.length() || drawn[i] == kNonFiniteLogits) continue;
        followed[i]->proposal->tokens = {drawn[i]};
        if (rewindable_ || feeds_[i].drafts) drafting.push_back(followed[i]);
    }
    return drafting;
}

// One more draft for each.
void SmallModelDrafter::extend(std::span<const Ask* const> asks) {
    std::vector<std::vector<int>> tails;
    tails.reserve(asks.size());
    feeds_.clear();
    for (const Ask* ask : asks) {
        const Sequence& own = sequences_[ask->sequence->slot];
        const std::vector<int>& drafts = ask->proposal->tokens;
        std::vector<int>& tail = tails.emplace_back(1, rewindable_ ? drafts.back() : own.tokens.back());
        if (!rewindable_) tail.insert(tail.end(), drafts.begin(), drafts.end());
        const auto end = static_cast<int>(own.tokens.size() + drafts.size()), fed = static_cast<int>(tail.size());
        feeds_.emplace_back(feed_of(*ask, end - fed, tail)).drafts = rewindable_ ? 0 : fed;
    }
    const std::span<const int> drawn = run();
    for (size_t i = 0; i < asks.size(); ++i) asks[i]->proposal->tokens.push_back(std::max(drawn[i], 0));
}

void SmallModelDrafter::propose(std::span<const Ask> asks) {
    std::vector<const Ask*> drafting = catch_up(asks);
    while (true) {
        std::erase_if(drafting, [](const Ask* ask) { return std::ssize(ask->proposal->tokens) >= ask->most; });
        if (drafting.empty()) return;
        extend(drafting);
    }
}

}  // namespace kerf
