// Copies of the state that cannot be rewound (recurrent states, window rings), and the slots that they share with the
// running sequences.
#pragma once

#include <list>

#include "base/os/host_memory.h"
#include "ggml/exec/program.h"
#include "runtime/engine/page_pool.h"
#include "runtime/engine/recency.h"

namespace kerf {

constexpr int kNoSlot = -1;

// The state of a sequence after `length` tokens. It lies in an idle slot, in host memory, or in both.
struct Snapshot {
    // The lowest is evicted first. The first two never move to the host: that takes longer than they would save.
    enum class Worth : uint8_t {
        superseded,  // by a later one of the same chat
        reply_end,   // what a reply left in its slot, which serves if the next prompt repeats the reply exactly
        fallback,    // for an edit, or a prompt that parts where none has before
        needed,      // where the next request is expected to go on
    };

    int page = kNoPage;  // that has the last of the tokens
    int length = 0;
    Worth worth = Worth::needed;
    bool fork = false;  // two prompts were seen to part in the next page
    int64_t last_use = 0;
    int slot = kNoSlot;
    HostMemory host;
};

// A copy between slots stays on the device and takes a fraction of a step, while one to the host takes several steps.
// So a snapshot goes to an idle slot if there is one, and on to the host only when that slot is wanted. A tool loop
// with a slot to spare then never waits for the host.
class Snapshots {
public:
    // The arguments outlive it. `host_memory` bounds the snapshots there.
    Snapshots(Program& program, PagePool& pages, const Recency& recency, uint64_t host_memory);

    uint64_t bytes_each() const { return bytes_; }
    bool can_be_taken() const { return most_on_host_ > 0; }

    std::list<Snapshot>& all() { return all_; }

    // Those of prefixes of `sequence`, shortest first. `path` has the whole pages that it begins with.
    std::vector<Snapshot*> along(std::span<const int> path, const SaltedTokens& sequence);

    bool has_idle_slot() const;

    // Gives an idle slot to a sequence, with the state of `from` in it unless that is null. It may drop `from`.
    int occupy(Snapshot* from);
    void leave(int slot) { busy_[slot] = false; }

    // A new one has no state. Give it a slot that has just been left, or call `store`.
    Snapshot& add(int page, int length, Snapshot::Worth worth);

    // Copies a busy slot's state into a new snapshot, or drops that if there is no memory for it.
    void store(Snapshot& snapshot, int from_slot);

    // Also frees the pages that led to no other.
    void drop(Snapshot& snapshot);

    // Drops the least valuable of those that lie in evictable pages.
    void evict_for_pages();

    void move(int from_page, int to_page);
    void read(const Snapshot& snapshot, std::span<uint8_t> state) const;
    void clear() noexcept;

private:
    enum class Loss : uint8_t { nothing, little, recent_reply, copy_to_host };  // from taking an idle slot

    std::tuple<Snapshot::Worth, int64_t, int> priority(const Snapshot& snapshot) const;
    Snapshot* in_slot(int slot);
    Loss loss_from_taking(int slot);
    int cheapest_idle_slot(int preferred);
    void vacate(int slot, const Snapshot* spared);
    bool copy_to_host(Snapshot& snapshot, int from_slot, const Snapshot* spared);
    HostMemory memory_for(const Snapshot& snapshot, const Snapshot* spared);

    Program& program_;
    PagePool& pages_;
    const Recency& recency_;
    const uint64_t bytes_, most_on_host_;
    std::list<Snapshot> all_;
    std::vector<bool> busy_;  // by slot
    HostMemory recycled_;     // from a dropped snapshot: faulting fresh memory in would double the time of a copy
};

}  // namespace kerf
