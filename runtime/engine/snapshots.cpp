#include "runtime/engine/snapshots.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace kerf {
namespace {

using Worth = Snapshot::Worth;

// A chat that has been silent for this many requests no longer outranks the fallbacks of those that go on.
constexpr int64_t kAbandonedAge = 256;

// Null if none is eligible.
template <class Eligible, class Priority>
Snapshot* lowest(std::list<Snapshot>& snapshots, Eligible eligible, Priority priority) {
    Snapshot* found = nullptr;
    for (Snapshot& snapshot : snapshots)
        if (eligible(snapshot) && (!found || priority(snapshot) < priority(*found))) found = &snapshot;
    return found;
}

}  // namespace

Snapshots::Snapshots(Program& program, PagePool& pages, const Recency& recency, uint64_t host_memory)
    : program_(program),
      pages_(pages),
      recency_(recency),
      bytes_(program.state_bytes(StateOf::slot)),
      most_on_host_(bytes_ ? host_memory / bytes_ : 0),
      busy_(program.capacity().slots) {}

// Of one chat's snapshots the longest goes last, since its pages go with it.
std::tuple<Worth, int64_t, int> Snapshots::priority(const Snapshot& snapshot) const {
    const bool abandoned = recency_.now() - snapshot.last_use > kAbandonedAge;
    return {abandoned ? std::min(snapshot.worth, Worth::reply_end) : snapshot.worth,
            recency_.priority(snapshot.last_use), snapshot.length};
}

std::vector<Snapshot*> Snapshots::along(std::span<const int> path, const SaltedTokens& sequence) {
    std::vector<Snapshot*> found;
    for (Snapshot& snapshot : all_)
        if (pages_.shared_length(snapshot.page, path, sequence) >= snapshot.length) found.push_back(&snapshot);
    std::ranges::sort(found, {}, &Snapshot::length);
    return found;
}

bool Snapshots::has_idle_slot() const { return std::find(busy_.begin(), busy_.end(), false) != busy_.end(); }

Snapshot* Snapshots::in_slot(int slot) {
    const auto found = std::ranges::find(all_, slot, &Snapshot::slot);
    return found == all_.end() ? nullptr : &*found;
}

Snapshots::Loss Snapshots::loss_from_taking(int slot) {
    const Snapshot* held = in_slot(slot);
    if (!held) return Loss::nothing;
    if (held->host.data() || held->worth == Worth::superseded) return Loss::little;
    if (held->worth != Worth::reply_end) return Loss::copy_to_host;
    return recency_.now() - held->last_use > std::ssize(busy_) ? Loss::little : Loss::recent_reply;
}

int Snapshots::cheapest_idle_slot(int preferred) {
    int best = kNoSlot;
    std::tuple<Loss, bool, int64_t> least;
    for (int slot = 0; slot < std::ssize(busy_); ++slot) {
        if (busy_[slot]) continue;
        const Snapshot* held = in_slot(slot);
        const std::tuple cost(loss_from_taking(slot), slot != preferred, held ? held->last_use : int64_t{0});
        if (best != kNoSlot && cost >= least) continue;
        best = slot;
        least = cost;
    }
    return best;
}

// The slot's content stays as it is.
void Snapshots::vacate(int slot, const Snapshot* spared) {
    Snapshot* held = in_slot(slot);
    if (!held) return;
    if (held->host.data() || (held->worth >= Worth::fallback && copy_to_host(*held, slot, spared)))
        held->slot = kNoSlot;
    else
        drop(*held);
}

int Snapshots::occupy(Snapshot* from) {
    const int source = from ? from->slot : kNoSlot;
    const bool on_host = from && source == kNoSlot;
    const int slot = source != kNoSlot && from->worth < Worth::fallback ? source : cheapest_idle_slot(source);
    KERF_ASSERT(slot != kNoSlot);
    if (from) from->last_use = recency_.now();
    vacate(slot, from);
    if (on_host) program_.write_state(StateOf::slot, slot, {from->host.data(), bytes_});
    if (source != kNoSlot && source != slot) program_.copy_state(StateOf::slot, source, slot);
    busy_[slot] = true;
    return slot;
}

Snapshot& Snapshots::add(int page, int length, Worth worth) {
    all_.push_back({.page = page, .length = length, .worth = worth, .last_use = recency_.now()});
    ++pages_[page].snapshots;
    return all_.back();
}

void Snapshots::store(Snapshot& snapshot, int from_slot) {
    const int slot = cheapest_idle_slot(kNoSlot);
    if (slot != kNoSlot && loss_from_taking(slot) != Loss::recent_reply) {
        vacate(slot, nullptr);
        program_.copy_state(StateOf::slot, from_slot, slot);
        snapshot.slot = slot;
    } else if (!copy_to_host(snapshot, from_slot, nullptr)) {
        drop(snapshot);
    }
}

bool Snapshots::copy_to_host(Snapshot& snapshot, int from_slot, const Snapshot* spared) {
    snapshot.host = memory_for(snapshot, spared);
    if (snapshot.host.data()) program_.read_state(StateOf::slot, from_slot, {snapshot.host.data(), bytes_});
    return snapshot.host.data() != nullptr;
}

// New memory while the bound and the system allow, and else that of a snapshot which is worth no more. Or none.
HostMemory Snapshots::memory_for(const Snapshot& snapshot, const Snapshot* spared) {
    if (recycled_.data()) return std::move(recycled_);
    const auto is_on_host = [](const Snapshot& other) { return other.host.data() != nullptr; };
    if (static_cast<uint64_t>(std::ranges::count_if(all_, is_on_host)) < most_on_host_) {
        try {
            return HostMemory(bytes_);
        } catch (const Error& error) {
            if (error.status() != Status::out_of_memory) throw;
        }
    }
    Snapshot* victim = lowest(
        all_, [&](const Snapshot& other) { return is_on_host(other) && &other != spared; },
        [this](const Snapshot& other) { return priority(other); });
    if (!victim || std::get<Worth>(priority(*victim)) > std::get<Worth>(priority(snapshot))) return {};
    HostMemory memory = std::move(victim->host);
    if (victim->slot == kNoSlot) drop(*victim);
    return memory;
}

void Snapshots::drop(Snapshot& snapshot) {
    const int page = snapshot.page;
    if (snapshot.host.data()) recycled_ = std::move(snapshot.host);
    all_.erase(std::ranges::find_if(all_, [&](const Snapshot& other) { return &other == &snapshot; }));
    --pages_[page].snapshots;
    pages_.prune(page);
}

// A fallback beside a chat that goes on would free only its last page, so it stays as long as that chat does.
void Snapshots::evict_for_pages() {
    const auto page_priority = [this](const Snapshot& snapshot) {
        auto own = priority(snapshot);
        const int parent = pages_[snapshot.page].parent;
        if (Worth& worth = std::get<Worth>(own);
            worth == Worth::fallback && parent != kNoPage && pages_[parent].children > 1)
            worth = Worth::needed;
        return own;
    };
    Snapshot* victim = lowest(
        all_, [this](const Snapshot& snapshot) { return pages_[snapshot.page].is_evictable(); }, page_priority);
    KERF_ASSERT(victim != nullptr);
    drop(*victim);
}

void Snapshots::move(int from_page, int to_page) {
    if (pages_[from_page].snapshots == 0) return;
    for (Snapshot& snapshot : all_)
        if (snapshot.page == from_page) snapshot.page = to_page;
    pages_[to_page].snapshots += std::exchange(pages_[from_page].snapshots, 0);
}

void Snapshots::read(const Snapshot& snapshot, std::span<uint8_t> state) const {
    if (snapshot.host.data())
        std::memcpy(state.data(), snapshot.host.data(), bytes_);
    else
        program_.read_state(StateOf::slot, snapshot.slot, state);
}

void Snapshots::clear() noexcept {
    all_.clear();
    std::fill(busy_.begin(), busy_.end(), false);
}

}  // namespace kerf
