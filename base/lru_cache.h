// Values that are costly to make, kept within a budget of memory.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace kerf {

// The least recently used go first. Any number of threads may use one.
template <class Value>
class LruCache {
public:
    explicit LruCache(size_t budget_bytes) : budget_(budget_bytes) {}

    // Null if it is not there.
    std::shared_ptr<const Value> find(std::string_view key) {
        const std::lock_guard lock(mutex_);
        const auto found = places_.find(key);
        if (found == places_.end()) return nullptr;
        entries_.splice(entries_.begin(), entries_, found->second);
        return found->second->value;
    }

    // `value_bytes` is the memory that the value owns. One that would take the whole budget is not kept.
    void insert(std::string key, std::shared_ptr<const Value> value, size_t value_bytes) {
        const size_t bytes = kOverheadBytes + key.size() + value_bytes;
        std::list<Entry> added;  // joins the others once nothing can throw
        added.push_back({std::move(key), std::move(value), bytes});
        const std::lock_guard lock(mutex_);
        if (bytes > budget_ || !places_.emplace(added.front().key, added.begin()).second) return;
        entries_.splice(entries_.begin(), added);
        for (used_ += bytes; used_ > budget_; entries_.pop_back()) {
            used_ -= entries_.back().bytes;
            places_.erase(entries_.back().key);
        }
    }

private:
    static constexpr size_t kOverheadBytes = 256;  // of an entry's nodes and allocations

    struct Entry {
        std::string key;
        std::shared_ptr<const Value> value;
        size_t bytes;
    };

    const size_t budget_;
    std::mutex mutex_;
    std::list<Entry> entries_;  // the most recently used first
    std::unordered_map<std::string_view, typename std::list<Entry>::iterator> places_;
    size_t used_ = 0;
};

}  // namespace kerf
