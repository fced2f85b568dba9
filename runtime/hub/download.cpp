#include "runtime/hub/download.h"

#include <memory>
#include <thread>

#include "base/cancel.h"
#include "base/error.h"
#include "base/os/disk.h"
#include "base/os/files.h"
#include "runtime/hub/parts.h"

namespace kerf {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void check_room(const RepositoryCache& cache, uint64_t needed, const HubSettings& settings) {
    std::error_code error;
    std::filesystem::create_directories(cache.folder(), error);
    const uint64_t available = std::filesystem::space(cache.folder(), error).available;
    // Some network file systems report no room at all. A disk that is truly full says so at the first write.
    if (!error && available > 0 && needed > available)
        throw Error(Status::io, "the download needs {} but {} has {} free; make room, or set {} to another disk",
                    bytes_text(needed), cache.folder().string(), bytes_text(available), settings.cache_switch);
}

uint64_t resumable_bytes(const RepositoryCache& cache, const RepositoryFile& file) {
    const uint64_t size = size_on_disk(cache.partial_blob(file)).value_or(0);
    return size <= file.size ? size : 0;
}

// Adds up the progress of several files. Only `finish` reports the whole as done.
class Meter {
public:
    Meter(const DownloadProgress& progress, DownloadState start, const std::atomic<bool>* cancel)
        : progress_(progress), state_(std::move(start)), cancel_(cancel) {}

    // `counted` bytes of the file were in the start's `done`.
    void begin(const std::string& file, uint64_t counted) {
        state_.file = file;
        other_files_ = state_.done - counted;
        next_report_ = {};
    }

    void update(uint64_t done_of_file) {
        throw_if_cancelled(cancel_);
        state_.done = other_files_ + done_of_file;
        if (!progress_ || state_.total == 0 || Clock::now() < next_report_) return;
        next_report_ = Clock::now() + 100ms;
        DownloadState shown = state_;
        shown.done = std::min(shown.done, shown.total - 1);
        progress_(shown);
    }

    void finish() const {
        if (progress_ && !state_.file.empty()) progress_(state_);
    }

private:
    const DownloadProgress& progress_;
    DownloadState state_;
    const std::atomic<bool>* cancel_;
    uint64_t other_files_ = 0;
    Clock::time_point next_report_;
};

class FileDownload {
public:
    FileDownload(const Downloader& context, const std::string& path, Meter& meter)
        : context_(context), path_(path), file_(context.revision.files.at(path)), meter_(meter) {}

    void run() {
        const std::unique_ptr<OpenFile> lock = take_lock();
        if (!is_in_place()) {  // which the lock's last holder may have seen to
            write_blob();
            if (!is_in_place()) throw Error(Status::io, "{} was removed as it arrived; try again", path_);
        }
        meter_.update(file_.size);
    }

private:
    bool is_in_place() const { return context_.cache.provide(context_.revision, path_); }

    // Waits for as long as the holder's download moves, and shows its progress as ours.
    std::unique_ptr<OpenFile> take_lock() {
        const std::filesystem::path path = context_.cache.lock(file_.blob());
        uint64_t done = 0;
        for (Clock::time_point last_change = Clock::now();; std::this_thread::sleep_for(50ms)) {
            if (auto lock = std::make_unique<OpenFile>(path); lock->try_lock()) return lock;
            if (const uint64_t size = context_.cache.partial_size(file_); size != done) {
                done = size;
                last_change = Clock::now();
            }
            meter_.update(std::min(done, file_.size));
            if (Clock::now() - last_change > context_.settings.lock_stall_limit)
                throw Error(Status::io,
                            "another process is downloading {} but has stalled; end it (it holds {}) and try again",
                            path_, path.string());
        }
    }

    void write_blob() {
        OpenFile partial(context_.cache.partial_blob(file_));
        if (partial.size() > file_.size) partial.clear();
        // What an earlier run left may be damaged, as after a power cut. That earns one more try, from the start.
        const bool resumed = partial.size() > 0;
        if (!complete(partial) && !(resumed && complete(partial)))
            throw Error(Status::network, "{} arrived with the wrong checksum and was discarded; try again", path_);
        try {
            partial.commit_as(context_.cache.blob(file_));
        } catch (const DiskError&) {
            if (!is_in_place()) throw;  // on a disk without locks, another process may have finished the same file
        }
    }

    // Fetches the rest. If the whole is not what the hub lists, empties the file and returns false.
    bool complete(OpenFile& partial) {
        Checksum checksum = file_.start_checksum();
        meter_.update(partial.size());
        partial.read([&](std::string_view bytes) {
            checksum.update(bytes);
            meter_.update(partial.size());
        });
        const auto receive = [&](std::string_view bytes) {
            partial.append(bytes);
            checksum.update(bytes);
        };
        read_in_parts(context_.hub, context_.revision, path_, partial.size(), receive,
                      [&](uint64_t held_back) { meter_.update(partial.size() + held_back); });
        if (checksum.digest() == file_.blob()) return true;
        partial.clear();
        return false;
    }

    const Downloader& context_;
    const std::string& path_;
    const RepositoryFile& file_;
    Meter& meter_;
};

std::string digest_of(const std::filesystem::path& path, const RepositoryFile& file, Meter& meter) {
    constexpr size_t kBlockBytes = 1 << 20;
    const MappedFile content(path);
    Checksum checksum = file.start_checksum();
    for (uint64_t offset = 0; offset < file.size; offset += kBlockBytes) {
        meter.update(offset);
        checksum.update(content.copy(offset, kBlockBytes));
    }
    meter.update(file.size);
    return checksum.digest();
}

}  // namespace

uint64_t Downloader::bytes_to_fetch(const std::vector<std::string>& paths) const {
    uint64_t bytes = 0;
    for (const std::string& path : paths) {
        const RepositoryFile& file = revision.files.at(path);
        if (!cache.holds(revision, path)) bytes += file.size - resumable_bytes(cache, file);
    }
    return bytes;
}

void Downloader::fetch(const std::vector<std::string>& paths, const DownloadProgress& progress) const {
    std::vector<std::pair<std::string, uint64_t>> missing;  // with the bytes to resume from
    DownloadState start;
    for (const std::string& path : paths) {
        if (cache.provide(revision, path)) continue;
        const RepositoryFile& file = revision.files.at(path);
        start.done += missing.emplace_back(path, resumable_bytes(cache, file)).second;
        start.total += file.size;
    }
    check_room(cache, start.total - start.done, settings);
    Meter meter(progress, start, settings.cancel);
    for (const auto& [path, resumed] : missing) {
        meter.begin(path, resumed);
        FileDownload(*this, path, meter).run();
    }
    meter.finish();
}

void Downloader::discard_damaged(const std::vector<std::string>& paths, const DownloadProgress& progress) const {
    std::vector<std::string> cached = paths;
    std::erase_if(cached, [&](const std::string& path) { return !cache.provide(revision, path); });
    DownloadState start{.verifying = true};
    for (const std::string& path : cached) start.total += revision.files.at(path).size;
    Meter meter(progress, start, settings.cancel);
    std::vector<std::string> damaged;
    for (const std::string& path : cached) {
        const RepositoryFile& file = revision.files.at(path);
        meter.begin(path, 0);
        if (digest_of(cache.snapshot_file(revision, path), file, meter) != file.blob()) damaged.push_back(path);
    }
    meter.finish();
    for (const std::string& path : damaged) {
        settings.warn(text("{} of {} is damaged, and is fetched again", path, cache.repository()));
        remove_tree(cache.snapshot_file(revision, path));
        remove_tree(cache.blob(revision.files.at(path)));
    }
}

}  // namespace kerf
