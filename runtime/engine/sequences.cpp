#include "runtime/engine/sequences.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"

namespace kerf {
namespace {

size_t page_count(size_t tokens) { return ceil_div(tokens, size_t{kPageTokens}); }

bool is_plain_cache(const State& state) { return state.kind == State::keys_values && state.window == 0; }

size_t shared_length(std::span<const int> a, std::span<const int> b) {
    return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

}  // namespace

Sequences::Sequence Sequences::Sequence::prefix(size_t length) const {
    return {{tokens.data(), tokens.data() + length}, {pages.data(), pages.data() + page_count(length)}};
}

Sequences::Sequences(Program& program, uint64_t snapshot_memory)
    : program_(&program),
      budget_(snapshot_memory),
      slot_bytes_(program.state_bytes(StateOf::slot)),
      page_bytes_(program.state_bytes(StateOf::page)),
      rewindable_(std::ranges::all_of(program.graph().states, is_plain_cache)),
      slots_(program.capacity().slots) {}

void Sequences::extend(int slot, std::span<const int> tokens) {
    Sequence& sequence = slots_[slot];
    while (last_page_is_in_use_further(sequence)) {
        if (!find_free_page()) {
            evict_for_pages();
            continue;
        }
        const int copy = take_page();
        std::vector<uint8_t> content(page_bytes_);
        program_->read_state(StateOf::page, sequence.pages.back(), content);
        program_->write_state(StateOf::page, copy, content);
        sequence.pages.back() = copy;
    }
    while (sequence.pages.size() < page_count(sequence.tokens.size() + tokens.size()))
        sequence.pages.push_back(take_page());
    sequence.tokens.insert(sequence.tokens.end(), tokens.begin(), tokens.end());
}

// Appending to a shared page harms only those who go on from there in another way.
bool Sequences::last_page_is_in_use_further(const Sequence& sequence) const {
    if (sequence.tokens.size() % kPageTokens == 0) return false;
    const auto goes_on = [&](const Sequence& other) {
        return other.tokens.size() > sequence.tokens.size() &&
               other.pages[sequence.pages.size() - 1] == sequence.pages.back();
    };
    return std::ranges::any_of(slots_, goes_on) || std::ranges::any_of(snapshots_, goes_on);
}

// A page is free if nobody refers to it. Looking costs less than a step, and leaves no counts to get wrong.
bool Sequences::find_free_page() {
    if (!free_pages_.empty()) return true;
    std::vector<bool> held(program_->capacity().pages);
    const auto mark = [&](const Sequence& sequence) {
        for (const int page : sequence.pages) held[page] = true;
    };
    std::ranges::for_each(slots_, mark);
    std::ranges::for_each(snapshots_, mark);
    for (int page = program_->capacity().pages - 1; page >= 0; --page)
        if (!held[page]) free_pages_.push_back(page);
    return !free_pages_.empty();
}

int Sequences::take_page() {
    while (!find_free_page()) evict_for_pages();
    const int page = free_pages_.back();
    free_pages_.pop_back();
    return page;
}

void Sequences::evict_for_pages() {
    const auto holds_pages_of_its_own = [&](const Snapshot& snapshot) {
        return std::ranges::none_of(slots_, [&](const Sequence& slot) {
            return slot.tokens.size() >= snapshot.tokens.size() &&
                   slot.pages[snapshot.pages.size() - 1] == snapshot.pages.back();
        });
    };
    const auto victim = std::ranges::find_if(snapshots_, holds_pages_of_its_own);
    KERF_ASSERT(victim != snapshots_.end());
    snapshots_.erase(victim);
}

void Sequences::rewind(int slot, size_t length) {
    slots_[slot] = slots_[slot].prefix(rewindable_ ? length : 0);
    free_pages_.clear();  // so that pages which have been touched are used before fresh ones
}

size_t Sequences::usable_prefix(const Sequence& sequence, std::span<const int> tokens) const {
    const size_t shared = shared_length(sequence.tokens, tokens);
    return rewindable_ || shared == sequence.tokens.size() ? shared : 0;
}

void Sequences::reuse_prefix(int slot, std::span<const int> tokens) {
    size_t best = usable_prefix(slots_[slot], tokens);
    const auto is_better = [&](const Sequence& sequence) {
        const size_t before = best;
        best = std::max(best, usable_prefix(sequence, tokens));
        return best > before;
    };
    int source = slot;
    auto snapshot = snapshots_.end();
    for (int other = 0; other < std::ssize(slots_); ++other)
        if (is_better(slots_[other])) source = other;
    for (auto other = snapshots_.begin(); other != snapshots_.end(); ++other)
        if (is_better(*other)) snapshot = other;

    Sequence found = (snapshot != snapshots_.end() ? *snapshot : slots_[source]).prefix(best);
    if (snapshot != snapshots_.end()) {
        snapshots_.splice(snapshots_.end(), snapshots_, snapshot);
        if (!rewindable_) rewind(slot, 0);  // in case the copy fails
        program_->write_state(StateOf::slot, slot, {snapshot->state.data(), slot_bytes_});
    } else if (source != slot && !rewindable_) {
        const HostMemory state(slot_bytes_);
        program_->read_state(StateOf::slot, source, {state.data(), slot_bytes_});
        rewind(slot, 0);
        program_->write_state(StateOf::slot, slot, {state.data(), slot_bytes_});
    }
    replace(slot, std::move(found));
}

// Where a snapshot is no more than page references, whatever a slot gives up is worth one.
void Sequences::replace(int slot, Sequence sequence) {
    const size_t held = slots_[slot].tokens.size();
    if (rewindable_ && shared_length(slots_[slot].tokens, sequence.tokens) < held) remember(slot, held);
    slots_[slot] = std::move(sequence);
    free_pages_.clear();
}

uint64_t Sequences::cost(const Sequence& sequence) const {
    return slot_bytes_ + sizeof(int) * (sequence.tokens.size() + sequence.pages.size());
}

void Sequences::remember(int slot, size_t length) {
    const Sequence& sequence = slots_[slot];
    if (length == 0 || length > sequence.tokens.size()) return;
    const auto known = std::ranges::find_if(snapshots_, [&](const Snapshot& snapshot) {
        return usable_prefix(snapshot, std::span(sequence.tokens).first(length)) == length;
    });
    if (known != snapshots_.end()) return snapshots_.splice(snapshots_.end(), snapshots_, known);
    if (length < sequence.tokens.size() || cost(sequence) > budget_) return;

    if (rewindable_)  // its own prefixes add nothing to it
        snapshots_.remove_if(
            [&](const Snapshot& old) { return shared_length(old.tokens, sequence.tokens) == old.tokens.size(); });
    uint64_t used = cost(sequence);
    for (const Snapshot& snapshot : snapshots_) used += cost(snapshot);
    for (; used > budget_; snapshots_.pop_front()) used -= cost(snapshots_.front());

    Snapshot snapshot{sequence, HostMemory(slot_bytes_)};
    program_->read_state(StateOf::slot, slot, {snapshot.state.data(), slot_bytes_});
    snapshots_.push_back(std::move(snapshot));
}

uint64_t Sequences::state_bytes(size_t tokens) const { return slot_bytes_ + page_bytes_ * page_count(tokens); }

void Sequences::export_state(int slot, const std::function<void(std::span<const uint8_t>)>& take) const {
    const int tokens = static_cast<int>(slots_[slot].tokens.size());
    std::vector<uint8_t> content(slot_bytes_);
    program_->read_state(StateOf::slot, slot, content);
    program_->blank_unused(StateOf::slot, tokens, content);
    take(content);
    content.resize(page_bytes_);
    for (const int page : slots_[slot].pages) {
        program_->read_state(StateOf::page, page, content);
        if (page == slots_[slot].pages.back()) program_->blank_unused(StateOf::page, tokens, content);
        take(content);
    }
}

void Sequences::import_state(int slot, std::span<const int> tokens, std::span<const uint8_t> state) {
    KERF_ASSERT(std::ssize(tokens) <= program_->capacity().context && state.size() == state_bytes(tokens.size()));
    replace(slot, {});
    try {
        extend(slot, tokens);
        program_->write_state(StateOf::slot, slot, state.first(slot_bytes_));
        for (size_t i = 0; i < slots_[slot].pages.size(); ++i)
            program_->write_state(StateOf::page, slots_[slot].pages[i],
                                  state.subspan(slot_bytes_ + i * page_bytes_, page_bytes_));
    } catch (...) {
        rewind(slot, 0);
        throw;
    }
    remember(slot, tokens.size());
}

}  // namespace kerf
