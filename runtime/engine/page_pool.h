// The pages of the KV cache: what each holds, who uses it, and finding one by its tokens.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "ggml/graph/step.h"

namespace kerf {

constexpr int kNoPage = -1;

// The tokens of a sequence, from its first. Sequences with different salts share nothing.
struct SaltedTokens {
    std::string_view salt;
    std::span<const int> tokens;
};

// Pages form a tree, in which each continues its parent. No two whole pages have the same parent and tokens.
// This is bookkeeping alone, and touches no device.
class PagePool {
public:
    struct Page {
        int parent = kNoPage;
        int index = 0;   // among the pages of its sequence
        int length = 0;  // the tokens that have been computed; a page with none is not in the tree
        std::array<int, kPageTokens> tokens{};
        std::string salt;   // of a sequence's first page
        uint64_t hash = 0;  // of a whole page: its tokens, all before them, and the salt

        int holders = 0;  // running sequences
        int children = 0, snapshots = 0;
        uint64_t ends = 0;       // bit i: a match may end after token i, although that is inside the page
        bool generated = false;  // some of its tokens have been in no prompt
        int64_t last_use = 0;

        bool is_evictable() const { return length > 0 && holders == 0 && children == 0; }
    };

    // With `needs_snapshots`, a page is of use only on the way to a snapshot.
    PagePool(int size, bool needs_snapshots) : size_(size), needs_snapshots_(needs_snapshots) {}

    Page& operator[](int page) { return pages_[page]; }
    const Page& operator[](int page) const { return pages_[page]; }

    int touched() const { return static_cast<int>(pages_.size()); }  // pages from here up have never been used
    int size() const { return size_; }
    int free_count() const { return size_ - touched() + static_cast<int>(free_.size()); }
    int unheld_count() const { return size_ - held_; }  // free, or free once they are evicted

    // A free page, held once. Those that were used before come first, since fresh ones cost a CPU memory.
    int take();
    void hold(int page);
    void release(int page);

    // Frees an evictable page that has no snapshot. What the device holds there stays until it is written again.
    void evict(int page);

    // Frees the page, and then its ancestors, for as long as no match could use them.
    void prune(int page);

    // Records that a held page after `parent` has the last tokens of `sequence`. If it is then whole and a page like
    // it exists already, this returns the other, which the caller must hold in its place.
    int fill(int page, int parent, const SaltedTokens& sequence);

    // The whole pages that `sequence` begins with.
    std::vector<int> find(const SaltedTokens& sequence) const;

    // How many tokens `sequence` shares with the one that `page` ends; 0 if they part before that page. `path` has the
    // whole pages that it begins with.
    int shared_length(int page, std::span<const int> path, const SaltedTokens& sequence) const;

    // If the page that follows `path` in `sequence` has been freed lately: its last use.
    std::optional<int64_t> last_use_of_missing(std::span<const int> path, const SaltedTokens& sequence) const;

    void clear() noexcept;

private:
    uint64_t hash_of(int parent, std::string_view salt, std::span<const int> tokens) const;
    int find_whole(int parent, std::string_view salt, std::span<const int> tokens) const;

    const int size_;
    const bool needs_snapshots_;
    int held_ = 0;
    std::vector<Page> pages_;
    std::vector<int> free_;
    std::unordered_multimap<uint64_t, int> whole_;  // by hash

    // The last uses of freed pages by hash, in two generations, so that the older can be forgotten at once.
    std::unordered_map<uint64_t, int64_t> freed_, freed_before_;
};

}  // namespace kerf
