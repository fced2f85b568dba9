// Who holds which pages of the KV cache: the slots, and the snapshots from which a later prompt can go on.
#pragma once

#include <list>

#include "base/os/host_memory.h"
#include "ggml/exec/program.h"

namespace kerf {

// Sequences that begin alike refer to the same pages. The pool has room for every slot's whole context, and snapshots
// live in what the slots leave over, so they never cost a slot its context.
class Sequences {
public:
    // The program is loaded, and outlives this.
    Sequences(Program& program, uint64_t snapshot_memory);

    std::span<const int> tokens(int slot) const { return slots_[slot].tokens; }
    std::span<const int> pages(int slot) const { return slots_[slot].pages; }

    // Adds tokens that are about to be computed, and finds them pages that they may write to.
    void extend(int slot, std::span<const int> tokens);

    // Drops the tokens from `length` on; or all of them, unless the model is rewindable.
    void rewind(int slot, size_t length);

    // Makes the slot hold as long a prefix of `tokens` as any slot or snapshot can give it.
    void reuse_prefix(int slot, std::span<const int> tokens);

    // With no recurrent state and no window, dropping tokens is just forgetting them, and any prefix can be reused.
    bool rewindable() const { return rewindable_; }

    uint64_t slot_state_bytes() const { return slot_bytes_; }
    uint64_t snapshot_memory() const { return budget_; }

    // Snapshots the slot if it holds exactly `length` tokens. An existing snapshot of them becomes the last to go.
    void remember(int slot, size_t length);

    // The state of a sequence that is not empty, with no trace of any other: the slot's own, and then each page.
    uint64_t state_bytes(size_t tokens) const;
    void export_state(int slot, const std::function<void(std::span<const uint8_t>)>& take) const;
    void import_state(int slot, std::span<const int> tokens, std::span<const uint8_t> state);

private:
    struct Sequence {
        std::vector<int> tokens, pages;

        Sequence prefix(size_t length) const;
    };
    struct Snapshot : Sequence {
        HostMemory state;
    };

    size_t usable_prefix(const Sequence& sequence, std::span<const int> tokens) const;
    uint64_t cost(const Sequence& sequence) const;
    void replace(int slot, Sequence sequence);
    bool last_page_is_in_use_further(const Sequence& sequence) const;
    bool find_free_page();
    int take_page();
    void evict_for_pages();

    Program* program_;
    uint64_t budget_, slot_bytes_, page_bytes_;
    bool rewindable_;
    std::vector<Sequence> slots_;
    std::list<Snapshot> snapshots_;  // from the least recently used
    std::vector<int> free_pages_;    // some of those that nobody holds, descending
};

}  // namespace kerf
