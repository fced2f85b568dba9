#include "runtime/engine/prefix_cache.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"

namespace kerf {
namespace {

using Worth = Snapshot::Worth;

int page_count(int tokens) { return ceil_div(tokens, kPageTokens); }
int in_whole_pages(int tokens) { return tokens / kPageTokens * kPageTokens; }

// A prompt that parts from an earlier one only where that was answered supersedes the reply, as when a template
// rewrites it. Its pages then go before all others.
void abandon_reply(PagePool& pages, int first) {
    if (!pages[first].generated) return;
    for (int page = 0; page < pages.touched(); ++page) {
        int ancestor = page;
        while (ancestor != kNoPage && ancestor != first && pages[ancestor].generated) ancestor = pages[ancestor].parent;
        if (ancestor == first) pages[page].last_use = INT32_MIN;
    }
}

}  // namespace

PrefixCache::PrefixCache(Program& program, uint64_t snapshot_memory)
    : program_(program),
      rewindable_(program.state_bytes(StateOf::slot) == 0),
      page_bytes_(program.state_bytes(StateOf::page)),
      pages_(program.capacity().pages, !rewindable_),
      snapshots_(program, pages_, recency_, snapshot_memory) {}

PrefixCache::Match PrefixCache::match(const SaltedTokens& tokens) {
    Match found{.path = pages_.find(tokens)};
    if (!rewindable_) {
        const std::vector<Snapshot*> along = snapshots_.along(found.path, tokens);
        if (along.empty()) return found;
        found.snapshot = along.back();
        found.length = found.snapshot->length;
        found.last_page = found.snapshot->page;
        return found;
    }
    const int whole = static_cast<int>(found.path.size()), base = whole * kPageTokens;
    found.length = base;
    if (whole > 0) found.last_page = found.path.back();
    for (int page = 0; page < pages_.touched(); ++page) {
        if (pages_[page].index != whole || pages_[page].ends == 0) continue;
        const int shared = pages_.shared_length(page, found.path, tokens) - base;  // less than a page
        if (shared <= 0) continue;
        const int length = base + static_cast<int>(std::bit_width(pages_[page].ends & ((uint64_t{1} << shared) - 1)));
        if (length <= found.length) continue;
        found.length = length;
        found.last_page = page;
    }
    return found;
}

bool PrefixCache::admit(Sequence& sequence, int most_reused, int headroom) {
    if (!snapshots_.has_idle_slot()) return false;
    const Match found = match(sequence.first(most_reused));
    const std::span<const int> shared = std::span(found.path).first(found.length / kPageTokens);
    const auto held_already = std::ranges::count_if(shared, [this](int page) { return pages_[page].holders > 0; });
    if (page_count(sequence.length()) - held_already + headroom > pages_.unheld_count()) return false;

    recency_.begin_request(pages_.last_use_of_missing(found.path, sequence.first(most_reused)));
    sequence.reused = sequence.computed = found.length;
    plan_snapshots(sequence, found);
    sequence.pages.assign(shared.begin(), shared.end());
    for (const int page : shared) {
        pages_.hold(page);
        pages_[page].generated = false;
    }
    sequence.slot = snapshots_.occupy(found.snapshot);
    if (found.length % kPageTokens != 0) resume_inside_page(sequence, found.last_page);
    mark_ends_after(sequence, 0);
    return reserve(sequence);
}

void PrefixCache::plan_snapshots(Sequence& sequence, const Match& found) {
    sequence.snapshot_points.clear();
    if (!snapshots_.can_be_taken()) return;
    // Parting from an earlier reply says nothing about later prompts.
    const auto reply = std::ranges::find_if(found.path, [this](int page) { return pages_[page].generated; });
    const int seen = static_cast<int>(reply - found.path.begin()) * kPageTokens;
    sequence.snapshot_points = snapshot_points(sequence.turns, sequence.prompt_length, found.length, seen);

    // A fork that moves forward is a chat that rewrites its past as it goes, and will not return to the old branch.
    if (!found.snapshot || !found.snapshot->fork || seen - found.length < kPageTokens) return;
    const int parting = found.path.back();
    for (Snapshot& snapshot : snapshots_.all()) {
        int ancestor = snapshot.page;
        while (pages_[ancestor].index > pages_[parting].index) ancestor = pages_[ancestor].parent;
        if (ancestor == parting) snapshot.worth = std::min(snapshot.worth, Worth::fallback);
    }
}

// Appends to the page itself if that harms no one, and else to a copy. The source may have been freed by now, or be
// freed here to make room, but nothing has written to it since.
void PrefixCache::resume_inside_page(Sequence& sequence, int source) {
    if (pages_[source].holders == 0 && pages_[source].length == sequence.computed % kPageTokens) {
        pages_.hold(source);
        sequence.pages.push_back(source);
        return;
    }
    if (rewindable_) abandon_reply(pages_, source);
    make_free(1);
    const int copy = pages_.take();
    sequence.pages.push_back(copy);
    if (copy != source) program_.copy_state(StateOf::page, source, copy);
    fill_page(sequence, sequence.computed);
}

bool PrefixCache::reserve(Sequence& sequence, int more) {
    const int lacking = page_count(sequence.length() + more) - static_cast<int>(sequence.pages.size());
    if (lacking <= 0) return true;
    if (lacking > pages_.unheld_count()) return false;
    make_free(lacking);
    for (int taken = 0; taken < lacking; ++taken) sequence.pages.push_back(pages_.take());
    return true;
}

// Sequences are evicted from their tails, so that what stays can still be matched.
void PrefixCache::make_free(int pages) {
    while (pages_.free_count() < pages) {
        if (!rewindable_) {
            snapshots_.evict_for_pages();
            continue;
        }
        const auto priority = [this](int page) { return recency_.priority(pages_[page].last_use); };
        int victim = kNoPage;
        for (int page = 0; page < pages_.touched(); ++page)
            if (pages_[page].is_evictable() && (victim == kNoPage || priority(page) < priority(victim))) victim = page;
        KERF_ASSERT(victim != kNoPage);
        const int64_t last_use = pages_[victim].last_use;
        do {
            pages_.evict(std::exchange(victim, pages_[victim].parent));
        } while (pages_.free_count() < pages && victim != kNoPage && pages_[victim].is_evictable() &&
                 pages_[victim].last_use == last_use);
    }
}

void PrefixCache::commit(Sequence& sequence, int count) {
    const int begin = sequence.computed, end = begin + count;
    while (sequence.computed < end) {
        sequence.computed = std::min(end, in_whole_pages(sequence.computed) + kPageTokens);
        fill_page(sequence, sequence.computed);
    }
    if (begin < sequence.prompt_length) mark_ends_after(sequence, begin);
    SnapshotPoints& points = sequence.snapshot_points;
    if (points.empty() || points.begin()->first > end) return;
    KERF_ASSERT(points.begin()->first == end);
    take_snapshot(sequence, points.extract(points.begin()).mapped());
}

// A page that turns out like one in the tree is given up for it, so that tokens computed twice are kept once.
void PrefixCache::fill_page(Sequence& sequence, int end) {
    const int index = (end - 1) / kPageTokens, own = sequence.pages[index];
    const bool generated = end > sequence.prompt_length;
    const int kept = pages_.fill(own, index ? sequence.pages[index - 1] : kNoPage, sequence.first(end));
    pages_[kept].generated = generated && (kept == own || pages_[kept].generated);
    if (kept == own) return;
    pages_.hold(kept);
    pages_[kept].ends |= pages_[own].ends;
    snapshots_.move(own, kept);
    pages_.release(own);
    pages_.evict(own);
    sequence.pages[index] = kept;
}

void PrefixCache::mark_end(const Sequence& sequence, int length) {
    if (!rewindable_ || length == 0 || length > sequence.computed) return;
    pages_[sequence.pages[(length - 1) / kPageTokens]].ends |= uint64_t{1} << (length - 1) % kPageTokens;
}

// The same prompt again needs its last token computed, for the logits.
void PrefixCache::mark_ends_after(const Sequence& sequence, int length) {
    const std::vector<int>& ends = sequence.turns.ends;
    for (auto end = std::ranges::upper_bound(ends, length); end != ends.end() && *end <= sequence.computed; ++end)
        mark_end(sequence, *end);
    mark_end(sequence, sequence.prompt_length - 1);
    mark_end(sequence, sequence.prompt_length);
}

// The older ones are weighed first, so that the new one can take the place of one that it supersedes.
void PrefixCache::take_snapshot(Sequence& sequence, bool fork) {
    const int length = sequence.computed;
    const std::span<const int> path = std::span(sequence.pages).first(length / kPageTokens);
    std::vector<Snapshot*> along = snapshots_.along(path, sequence.first(length));
    const bool is_new = along.empty() || along.back()->length < length;
    if (is_new) along.push_back(&snapshots_.add(sequence.pages[(length - 1) / kPageTokens], length, Worth::needed));
    Snapshot& taken = *along.back();
    taken.fork |= fork;
    for (Snapshot* snapshot : along) snapshot->last_use = recency_.now();
    for (Snapshot* dropped : weigh_snapshots(along, sequence.turns)) snapshots_.drop(*dropped);
    if (is_new) snapshots_.store(taken, sequence.slot);
}

void PrefixCache::release(Sequence& sequence, bool slot_is_valid) {
    release(sequence, slot_is_valid ? std::optional(Worth::reply_end) : std::nullopt);
}

void PrefixCache::release(Sequence& sequence, std::optional<Worth> state_left) {
    const int length = sequence.computed;
    const int last_page = length ? sequence.pages[(length - 1) / kPageTokens] : kNoPage;
    // Where a prompt was broken off depends on what else was running, so no match may end there.
    const bool may_end_here =
        length >= sequence.prompt_length || length == sequence.reused || length % kPageTokens == 0;
    snapshots_.leave(sequence.slot);
    if (rewindable_ && may_end_here) mark_end(sequence, length);
    if (!rewindable_ && length > 0) {
        const std::span<const int> path = std::span(sequence.pages).first(length / kPageTokens);
        const std::vector<Snapshot*> along = snapshots_.along(path, sequence.first(length));
        for (Snapshot* snapshot : along) snapshot->last_use = recency_.now();
        if (state_left && may_end_here && (along.empty() || along.back()->length < length))
            snapshots_.add(last_page, length, *state_left).slot = sequence.slot;
    }
    for (auto page = sequence.pages.rbegin(); page != sequence.pages.rend(); ++page) {
        pages_[*page].last_use = recency_.now();
        pages_.release(*page);
    }
    pages_.prune(last_page);
    sequence.slot = kNoSlot;
    sequence.computed = 0;
    sequence.pages.clear();
}

bool PrefixCache::will_share(Sequence& running, const Sequence& waiting, int most_reused) {
    if (running.computed >= running.prompt_length || running.salt != waiting.salt) return false;
    if (!rewindable_ && !snapshots_.can_be_taken()) return false;
    const std::span<const int> wanted = waiting.first(most_reused).tokens;
    const int shared = static_cast<int>(std::ranges::mismatch(wanted, running.first(running.prompt_length).tokens).in1 -
                                        wanted.begin());
    const int whole = in_whole_pages(shared);
    if (whole - running.reused < kPageTokens) return false;
    if (rewindable_) return whole > running.computed;
    const auto planned = running.snapshot_points.lower_bound(whole);
    if (planned != running.snapshot_points.end() && planned->first <= shared) return true;
    if (whole <= running.computed) return false;
    running.snapshot_points[whole] = true;
    return true;
}

uint64_t PrefixCache::state_bytes(size_t tokens) const {
    return snapshots_.bytes_each() + page_bytes_ * ceil_div(tokens, size_t{kPageTokens});
}

void PrefixCache::export_state(const Match& prefix, const std::function<void(std::span<const uint8_t>)>& take) const {
    KERF_ASSERT(prefix.length > 0);
    std::vector<uint8_t> content(snapshots_.bytes_each());
    if (prefix.snapshot) snapshots_.read(*prefix.snapshot, content);
    program_.blank_unused(StateOf::slot, prefix.length, content);
    take(content);
    content.resize(page_bytes_);
    for (int index = 0; index < page_count(prefix.length) - 1; ++index) {
        program_.read_state(StateOf::page, prefix.path[index], content);
        take(content);
    }
    program_.read_state(StateOf::page, prefix.last_page, content);
    program_.blank_unused(StateOf::page, prefix.length, content);
    take(content);
}

bool PrefixCache::import_state(std::span<const int> tokens, std::span<const uint8_t> state,
                               const std::function<bool()>& is_intact) {
    KERF_ASSERT(std::ssize(tokens) <= program_.capacity().context && state.size() == state_bytes(tokens.size()));
    if (match({"", tokens}).length == std::ssize(tokens)) return true;
    Sequence sequence{.tokens = {tokens.begin(), tokens.end()}, .prompt_length = static_cast<int>(tokens.size())};
    if (!admit(sequence, 0, 0)) return false;
    sequence.snapshot_points.clear();
    program_.write_state(StateOf::slot, sequence.slot, state.first(snapshots_.bytes_each()));
    for (size_t index = 0; index < sequence.pages.size(); ++index)
        program_.write_state(StateOf::page, sequence.pages[index],
                             state.subspan(snapshots_.bytes_each() + index * page_bytes_, page_bytes_));
    if (is_intact()) commit(sequence, sequence.length());
    release(sequence, std::optional(Worth::needed));
    return true;
}

void PrefixCache::clear() noexcept {
    snapshots_.clear();
    pages_.clear();
}

}  // namespace kerf
