#include "runtime/hub/download.h"

#include <memory>
#include <thread>

#include "base/checksum.h"
#include "base/error.h"
#include "base/os/disk.h"

namespace kerf {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void check_room(const RepositoryCache& cache, uint64_t needed) {
    std::error_code error;
    std::filesystem::create_directories(cache.folder(), error);
    const uint64_t available = std::filesystem::space(cache.folder(), error).available;
    // Some network file systems report no room at all. A disk that is truly full says so at the first write.
    if (!error && available > 0 && needed > available)
        throw Error(Status::io, "the download needs {} but {} has {} free; make room, or set HF_HOME to another disk",
                    bytes_text(needed), cache.folder().string(), bytes_text(available));
}

class FileDownload {
public:
    FileDownload(const Downloader& context, const std::string& path)
        : context_(context), path_(path), file_(context.revision.files.at(path)) {}

    void run() {
        const std::unique_ptr<OpenFile> lock = take_lock();
        if (!context_.cache.provide(context_.revision, path_)) {  // which the lock's last holder may have seen to
            write_blob();
            context_.cache.link(context_.revision, path_);
        }
        if (context_.progress) context_.progress(path_, file_.size, file_.size);
    }

private:
    // Waits for as long as the holder's download moves, and shows its progress as ours.
    std::unique_ptr<OpenFile> take_lock() {
        const std::filesystem::path path = context_.cache.lock(file_);
        for (Clock::time_point last_change = Clock::now();; std::this_thread::sleep_for(50ms)) {
            if (auto lock = std::make_unique<OpenFile>(path); lock->try_lock()) return lock;
            if (const uint64_t size = context_.cache.partial_size(file_); size != done_) {
                done_ = size;
                last_change = Clock::now();
            }
            report();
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
        partial.commit_as(context_.cache.blob(file_));
    }

    // Fetches the rest. If the whole is not what the hub lists, empties the file and returns false.
    bool complete(OpenFile& partial) {
        Checksum checksum = file_.lfs_sha256.empty() ? Checksum::git_blob(file_.size) : Checksum::sha256();
        done_ = partial.size();
        report();
        partial.read([&](std::string_view bytes) {
            checksum.update(bytes);
            report();
        });
        const auto receive = [&](std::string_view bytes) {
            partial.append(bytes);
            checksum.update(bytes);
            done_ += bytes.size();
        };
        context_.hub.read(context_.revision, path_, done_, receive, [&] { report(); });
        if (checksum.digest() == file_.blob()) return true;
        partial.clear();
        return false;
    }

    // A file is reported as whole only by run(), once it is in place.
    void report() {
        if (!context_.progress || file_.size == 0 || Clock::now() < next_report_) return;
        next_report_ = Clock::now() + 100ms;
        context_.progress(path_, std::min(done_, file_.size - 1), file_.size);
    }

    const Downloader& context_;
    const std::string& path_;
    const RepositoryFile& file_;
    uint64_t done_ = 0;
    Clock::time_point next_report_;
};

}  // namespace

void Downloader::fetch(const std::vector<std::string>& paths) const {
    std::vector<std::string> missing;
    uint64_t needed = 0;
    for (const std::string& path : paths) {
        if (cache.provide(revision, path)) continue;
        const RepositoryFile& file = revision.files.at(path);
        needed += file.size - std::min(file.size, size_on_disk(cache.partial_blob(file)).value_or(0));
        missing.push_back(path);
    }
    check_room(cache, needed);
    for (const std::string& path : missing) FileDownload(*this, path).run();
}

}  // namespace kerf
