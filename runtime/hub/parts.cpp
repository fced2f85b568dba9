#include "runtime/hub/parts.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "base/cancel.h"

namespace kerf {
namespace {

using namespace std::chrono_literals;

// A thread for each connection, which fetches the next part that nobody has taken.
class Connections {
public:
    struct Arrival {
        std::string bytes;  // the next in the file
        uint64_t held_back = 0;
        std::string warning;
    };

    Connections(const HubClient& hub, const Revision& revision, const std::string& path, uint64_t offset)
        : hub_(hub),
          revision_(revision),
          path_(path),
          start_(offset),
          size_(revision.files.at(path).size),
          part_bytes_(hub.settings().part_bytes),
          taken_(offset),
          delivered_(offset),
          buffers_(2 * static_cast<size_t>(hub.settings().connections)) {}
    Connections(const Connections&) = delete;
    Connections& operator=(const Connections&) = delete;

    ~Connections() {
        change([&] { stop_ = true; });
        for (std::thread& thread : threads_) thread.join();
    }

    void start() try {
        const uint64_t count = std::min<uint64_t>(hub_.settings().connections, part_of(size_ - 1) + 1);
        threads_.reserve(count);
        while (threads_.size() < count) threads_.emplace_back([this] { work(); });
    } catch (const std::system_error& error) {
        if (threads_.empty()) throw Error(Status::out_of_memory, "cannot start a thread to download: {}", error.what());
    }

    // Waits briefly, so the bytes may be none. A connection's failure is thrown once all before it have been given.
    Arrival next() {
        std::unique_lock lock(mutex_);
        std::string& buffer = buffer_of(delivered_);
        changed_.wait_for(lock, 100ms, [&] { return !buffer.empty() || failure_; });
        if (buffer.empty() && failure_) std::rethrow_exception(failure_);
        Arrival arrival{.bytes = std::exchange(buffer, {}), .warning = std::exchange(warning_, {})};
        delivered_ += arrival.bytes.size();
        for (const std::string& later : buffers_) arrival.held_back += later.size();
        changed_.notify_all();
        return arrival;
    }

private:
    uint64_t part_of(uint64_t offset) const { return (offset - start_) / part_bytes_; }
    std::string& buffer_of(uint64_t offset) { return buffers_[part_of(offset) % buffers_.size()]; }

    template <class Action>
    void change(const Action& action) {
        const std::lock_guard lock(mutex_);
        action();
        changed_.notify_all();
    }

    // Where the next part starts, once its buffer is free.
    std::optional<uint64_t> take_part() {
        std::unique_lock lock(mutex_);
        const auto is_over = [&] { return stop_ || taken_ >= size_; };
        changed_.wait(lock, [&] { return is_over() || part_of(taken_) < part_of(delivered_) + buffers_.size(); });
        if (is_over()) return std::nullopt;
        return std::exchange(taken_, taken_ + part_bytes_);
    }

    void work() noexcept try {
        HubSettings settings = hub_.settings();
        settings.cancel = &stop_;
        settings.on_warning = [this](const std::string& warning) { change([&] { warning_ = warning; }); };
        HubClient connection(settings, hub_.repository());
        while (const std::optional<uint64_t> first = take_part()) {
            const auto keep = [&](std::string_view bytes) { change([&] { buffer_of(*first) += bytes; }); };
            connection.read(
                revision_, path_, *first, keep, [] {}, *first + part_bytes_);
        }
    } catch (...) {
        change([&] { failure_ = failure_ ? failure_ : std::current_exception(); });
    }

    const HubClient& hub_;
    const Revision& revision_;
    const std::string& path_;
    const uint64_t start_, size_, part_bytes_;

    std::mutex mutex_;
    std::condition_variable changed_;
    uint64_t taken_, delivered_;        // offsets in the file
    std::vector<std::string> buffers_;  // a ring: of each part, what has come and is not delivered yet
    std::string warning_;
    std::exception_ptr failure_;
    std::atomic<bool> stop_ = false;
    std::vector<std::thread> threads_;
};

}  // namespace

void read_in_parts(HubClient& hub, const Revision& revision, const std::string& path, uint64_t offset,
                   const std::function<void(std::string_view)>& receive, const std::function<void(uint64_t)>& tick) {
    const HubSettings& settings = hub.settings();
    const uint64_t size = revision.files.at(path).size;
    const auto plain_tick = [&] { tick(0); };

    // The first part comes alone. A server that ignores ranges would send the whole file again for each of the others.
    const bool serves_ranges = hub.read(revision, path, offset, receive, plain_tick, offset + settings.part_bytes);
    offset += settings.part_bytes;
    if (offset >= size) return;
    if (!serves_ranges) {
        hub.read(revision, path, offset, receive, plain_tick);
        return;
    }

    Connections connections(hub, revision, path, offset);
    connections.start();
    while (offset < size) {
        throw_if_cancelled(settings.cancel);
        const Connections::Arrival arrival = connections.next();
        if (!arrival.warning.empty()) settings.warn(arrival.warning);
        receive(arrival.bytes);
        offset += arrival.bytes.size();
        tick(arrival.held_back);
    }
}

}  // namespace kerf
