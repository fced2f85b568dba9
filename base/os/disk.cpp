#include "base/os/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

namespace kerf {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot(const char* verb, const fs::path& path, int code) {
    const std::error_code reason(code, std::generic_category());
    throw DiskError(Error(Status::io, "cannot {} {}: {}", verb, path.string(), reason.message()), reason);
}

const fs::path& with_folders(const fs::path& path) {
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error) cannot("create", path.parent_path(), error.value());
    return path;
}

// A name beside `path` that is its maker's alone, and is removed unless it has been renamed.
struct Temporary {
    explicit Temporary(const fs::path& beside)
        : path(beside.parent_path() / text(".kerf-{}-{:08x}.tmp", ::getpid(), std::random_device()())) {}
    Temporary(const Temporary&) = delete;
    Temporary& operator=(const Temporary&) = delete;
    ~Temporary() { ::unlink(path.c_str()); }

    fs::path path;
};

}  // namespace

OpenFile::OpenFile(fs::path path, Readers readers)
    : path_(std::move(path)),
      descriptor_(::open(with_folders(path_).c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW,
                         readers == Readers::owner ? 0600 : 0666)) {
    if (descriptor_ < 0) cannot("open", path_, errno);
}

OpenFile::~OpenFile() { ::close(descriptor_); }

bool OpenFile::try_lock() {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK && errno != EINTR) cannot("lock", path_, errno);
        return false;
    }
    struct stat status {};
    return ::fstat(descriptor_, &status) == 0 && status.st_nlink > 0;
}

uint64_t OpenFile::size() const {
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0) cannot("read", path_, errno);
    return status.st_size;
}

void OpenFile::read(const std::function<void(std::string_view)>& receive) const {
    std::string buffer(1 << 20, '\0');
    off_t offset = 0;
    while (const ssize_t got = ::pread(descriptor_, buffer.data(), buffer.size(), offset)) {
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) cannot("read", path_, errno);
        receive({buffer.data(), static_cast<size_t>(got)});
        offset += got;
    }
}

void OpenFile::append(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) cannot("write", path_, errno);
        if (written > 0) bytes.remove_prefix(written);
    }
}

void OpenFile::clear() {
    if (::ftruncate(descriptor_, 0) != 0) cannot("write", path_, errno);
}

void OpenFile::commit_as(const fs::path& destination) {
    if (::fsync(descriptor_) != 0 || ::rename(path_.c_str(), destination.c_str()) != 0)
        cannot("write", destination, errno);
}

void replace_file(const fs::path& path, std::string_view content) {
    replace_file(path, Readers::anyone, [&](OpenFile& file) { file.append(content); });
}

void replace_file(const fs::path& path, Readers readers, const std::function<void(OpenFile&)>& write) {
    const Temporary temporary(path);
    OpenFile file(temporary.path, readers);
    write(file);
    file.commit_as(path);
}

void replace_link(const fs::path& path, const fs::path& target) {
    const Temporary temporary(with_folders(path));
    if (::symlink(target.c_str(), temporary.path.c_str()) != 0 || ::rename(temporary.path.c_str(), path.c_str()) != 0)
        cannot("make the symbolic link", path, errno);
}

std::optional<uint64_t> size_on_disk(const fs::path& path) {
    std::error_code error;
    const uint64_t size = fs::file_size(path, error);
    return error ? std::nullopt : std::optional(size);
}

}  // namespace kerf
