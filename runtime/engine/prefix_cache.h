// Gives running sequences their slots and pages, and keeps what they have computed for later prompts.
#pragma once

#include "runtime/engine/snapshot_policy.h"

namespace kerf {

struct Sequence {
    std::vector<int> tokens;  // the prompt, and the reply so far
    int prompt_length = 0;
    Turns turns;
    std::string salt;

    // The cache sets these, for as long as the sequence is admitted.
    int slot = kNoSlot;
    int reused = 0, computed = 0;  // the tokens that it began with, and that it has now
    std::vector<int> pages;
    SnapshotPoints snapshot_points;  // those still ahead

    int length() const { return static_cast<int>(tokens.size()); }
    SaltedTokens first(int count) const { return {salt, std::span(tokens).first(count)}; }
};

// A match ends after a whole page, or where a message, a prompt or a reply ended. Matching token by token would let a
// client spell out another's prompt, by watching how much of each guess is reused.
//
// One thread at a time may use it. After an exception it must be cleared.
class PrefixCache {
public:
    // The longest prefix of some tokens that need not be computed. It holds until the cache next changes.
    struct Match {
        int length = 0;
        std::vector<int> path;  // the whole pages that the tokens begin with, which may go on beyond `length`
        int last_page = kNoPage;
        Snapshot* snapshot = nullptr;
    };

    // The program is loaded, and outlives this.
    PrefixCache(Program& program, uint64_t snapshot_memory);

    Match match(const SaltedTokens& tokens);

    // Gives the sequence a slot, the longest match of up to `most_reused` tokens, and pages for the rest. False, with
    // nothing changed, if there is no idle slot or that would leave fewer than `headroom` pages to grow into.
    bool admit(Sequence& sequence, int most_reused, int headroom);

    // Gives it pages for the tokens that it has gained, and for `more`. False if the running sequences hold them all.
    bool reserve(Sequence& sequence, int more = 0);

    // Records that a step has computed the next `count` tokens, which must not pass a snapshot point. Only now can
    // others match them, so a tail of the step that is left out here leaves no trace in the pages.
    void commit(Sequence& sequence, int count);

    // `slot_is_valid` is false after a step that failed or was broken off.
    void release(Sequence& sequence, bool slot_is_valid);

    // Whether `waiting` should wait for `running` to compute a beginning that they share. If so, that will be kept.
    bool will_share(Sequence& running, const Sequence& waiting, int most_reused);

    // A prefix's whole state, with no trace of any other sequence: the slot's, and then each page.
    uint64_t state_bytes(size_t tokens) const;
    void export_state(const Match& prefix, const std::function<void(std::span<const uint8_t>)>& take) const;

    // False if the running sequences leave no room for it. It is kept only if `is_intact` holds after the copy.
    bool import_state(std::span<const int> tokens, std::span<const uint8_t> state,
                      const std::function<bool()>& is_intact);

    const PagePool& pages() const { return pages_; }
    uint64_t snapshot_bytes() const { return snapshots_.bytes_each(); }

    // Forgets everything, the admitted sequences too.
    void clear() noexcept;

private:
    void plan_snapshots(Sequence& sequence, const Match& found);
    void resume_inside_page(Sequence& sequence, int source);
    void make_free(int pages);
    void fill_page(Sequence& sequence, int end);
    void mark_end(const Sequence& sequence, int length);
    void mark_ends_after(const Sequence& sequence, int length);
    void take_snapshot(Sequence& sequence, bool fork);
    void release(Sequence& sequence, std::optional<Snapshot::Worth> state_left);

    Program& program_;
    const bool rewindable_;  // all state is in the pages, so there are no snapshots
    const uint64_t page_bytes_;
    Recency recency_;
    PagePool pages_;
    Snapshots snapshots_;
};

}  // namespace kerf
