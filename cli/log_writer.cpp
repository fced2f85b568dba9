#include "cli/log_writer.h"

#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/text.h"

namespace kerf::cli {
namespace {

constexpr size_t kMaxQueuedBytes = 256 << 10;
constexpr std::chrono::milliseconds kLastWait{500};

// Not through stdio, whose lock a blocked writer would keep from the exiting process.
void write_to_stderr(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t written = ::write(STDERR_FILENO, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) return;
        if (written > 0) bytes.remove_prefix(written);
    }
}

}  // namespace

struct LogWriter::Queue {
    std::mutex mutex;
    std::condition_variable changed;
    std::string lines;
    uint64_t dropped = 0;  // lines that came after those
    bool closing = false, drained = false;

    void drain() {
        std::unique_lock lock(mutex);
        while (!closing || !lines.empty()) {
            changed.wait(lock, [&] { return closing || !lines.empty(); });
            const std::string taken = std::exchange(lines, {});
            const uint64_t missing = std::exchange(dropped, 0);
            lock.unlock();
            write_to_stderr(taken);
            if (missing) write_to_stderr(text("warning: {} lines were dropped, since the log was not read\n", missing));
            lock.lock();
        }
        drained = true;
        changed.notify_all();
    }
};

LogWriter::LogWriter() : queue_(std::make_shared<Queue>()), thread_([queue = queue_] { queue->drain(); }) {}

LogWriter::~LogWriter() {
    std::unique_lock lock(queue_->mutex);
    queue_->closing = true;
    queue_->changed.notify_all();
    const bool drained = queue_->changed.wait_for(lock, kLastWait, [&] { return queue_->drained; });
    lock.unlock();
    drained ? thread_.join() : thread_.detach();
}

void LogWriter::write(std::string_view line) {
    const std::lock_guard lock(queue_->mutex);
    if (queue_->lines.size() < kMaxQueuedBytes)
        queue_->lines += line;
    else
        ++queue_->dropped;
    queue_->changed.notify_all();
}

}  // namespace kerf::cli
