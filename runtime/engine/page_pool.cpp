#include "runtime/engine/page_pool.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace kerf {

int PagePool::take() {
    KERF_ASSERT(free_count() > 0);
    if (free_.empty()) {
        pages_.emplace_back();
        free_.push_back(touched() - 1);
    }
    const int page = free_.back();
    free_.pop_back();
    hold(page);
    return page;
}

void PagePool::hold(int page) {
    if (pages_[page].holders++ == 0) ++held_;
}

void PagePool::release(int page) {
    if (--pages_[page].holders > 0) return;
    --held_;
    if (pages_[page].length == 0) free_.push_back(page);
}

void PagePool::evict(int page) {
    Page& evicted = pages_[page];
    KERF_ASSERT(evicted.is_evictable() && evicted.snapshots == 0);
    const auto [first, end] = whole_.equal_range(evicted.hash);
    if (const auto entry = std::find_if(first, end, [&](const auto& other) { return other.second == page; });
        entry != end) {
        whole_.erase(entry);
        if (std::ssize(freed_) >= size_) freed_before_ = std::exchange(freed_, {});
        freed_[evicted.hash] = evicted.last_use;
    }
    if (evicted.parent != kNoPage) --pages_[evicted.parent].children;
    evicted = {};
    free_.push_back(page);
}

void PagePool::prune(int page) {
    while (page != kNoPage && pages_[page].is_evictable()) {
        const Page& leaf = pages_[page];
        if (needs_snapshots_ ? leaf.snapshots > 0 : leaf.length == kPageTokens || leaf.ends != 0) return;
        evict(std::exchange(page, leaf.parent));
    }
}

int PagePool::fill(int page, int parent, const SaltedTokens& sequence) {
    Page& filled = pages_[page];
    if (filled.length == 0) {
        filled.parent = parent;
        if (parent == kNoPage) {
            filled.salt = sequence.salt;
        } else {
            filled.index = pages_[parent].index + 1;
            ++pages_[parent].children;
        }
    }
    const std::span<const int> tokens = sequence.tokens.subspan(filled.index * kPageTokens);
    KERF_ASSERT(!tokens.empty() && tokens.size() <= kPageTokens);
    std::copy(tokens.begin() + filled.length, tokens.end(), filled.tokens.begin() + filled.length);
    filled.length = static_cast<int>(tokens.size());
    if (filled.length < kPageTokens) return page;
    if (const int twin = find_whole(parent, sequence.salt, tokens); twin != kNoPage) return twin;
    filled.hash = hash_of(parent, sequence.salt, tokens);
    whole_.emplace(filled.hash, page);
    return page;
}

uint64_t PagePool::hash_of(int parent, std::string_view salt, std::span<const int> tokens) const {
    constexpr std::hash<std::string_view> kHash;
    const uint64_t before = parent == kNoPage ? kHash(salt) : pages_[parent].hash;
    return mix_bits(before) ^ kHash({reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
}

// The hash only finds candidates, so a collision cannot give one client the state of another.
int PagePool::find_whole(int parent, std::string_view salt, std::span<const int> tokens) const {
    for (auto [entry, end] = whole_.equal_range(hash_of(parent, salt, tokens)); entry != end; ++entry) {
        const Page& page = pages_[entry->second];
        if (page.parent == parent && (parent != kNoPage || page.salt == salt) &&
            std::ranges::equal(page.tokens, tokens))
            return entry->second;
    }
    return kNoPage;
}

std::vector<int> PagePool::find(const SaltedTokens& sequence) const {
    std::vector<int> path;
    for (std::span<const int> rest = sequence.tokens; rest.size() >= kPageTokens; rest = rest.subspan(kPageTokens)) {
        const int page = find_whole(path.empty() ? kNoPage : path.back(), sequence.salt, rest.first(kPageTokens));
        if (page == kNoPage) break;
        path.push_back(page);
    }
    return path;
}

int PagePool::shared_length(int page, std::span<const int> path, const SaltedTokens& sequence) const {
    const Page& last = pages_[page];
    if (last.length == 0 || last.index > std::ssize(path)) return 0;
    if (last.index == 0 ? last.salt != sequence.salt : last.parent != path[last.index - 1]) return 0;
    const std::span<const int> rest = sequence.tokens.subspan(last.index * kPageTokens);
    return static_cast<int>(std::ranges::mismatch(rest, std::span(last.tokens).first(last.length)).in1 -
                            sequence.tokens.begin());
}

std::optional<int64_t> PagePool::last_use_of_missing(std::span<const int> path, const SaltedTokens& sequence) const {
    const std::span<const int> rest = sequence.tokens.subspan(path.size() * kPageTokens);
    if (rest.size() < kPageTokens) return std::nullopt;
    const uint64_t hash = hash_of(path.empty() ? kNoPage : path.back(), sequence.salt, rest.first(kPageTokens));
    for (const auto* generation : {&freed_, &freed_before_})
        if (const auto found = generation->find(hash); found != generation->end()) return found->second;
    return std::nullopt;
}

void PagePool::clear() noexcept {
    held_ = 0;
    pages_.clear();
    free_.clear();
    whole_.clear();
    freed_.clear();
    freed_before_.clear();
}

}  // namespace kerf
