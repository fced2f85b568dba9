#include "base/os/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "base/os/descriptors.h"
#include "base/os/files.h"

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

unsigned mode_for(Readers readers) { return readers == Readers::owner ? 0600 : 0666; }

constexpr std::string_view kTemporaryStart = ".kerf-", kTemporaryEnd = ".tmp";

// A name beside `path` that is its maker's alone, and is removed unless it has been renamed.
struct Temporary {
    explicit Temporary(const fs::path& beside)
        : path(beside.parent_path() /
               text("{}{}-{:08x}{}", kTemporaryStart, ::getpid(), std::random_device()(), kTemporaryEnd)) {}
    Temporary(const Temporary&) = delete;
    Temporary& operator=(const Temporary&) = delete;
    ~Temporary() { ::unlink(path.c_str()); }

    fs::path path;
};

// A writer holds a lock on its temporary file, so one that can be locked was left by a process that died.
void remove_abandoned_temporaries(const fs::path& folder) {
    std::error_code ignored;
    for (const std::string& name : names_in(folder, ignored)) {
        if (!name.starts_with(kTemporaryStart) || !name.ends_with(kTemporaryEnd)) continue;
        const fs::path path = folder / name;
        const int descriptor = open_descriptor(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
        if (descriptor < 0) continue;
        struct stat status {};
        // An empty one may be so new that its writer has yet to lock it.
        if (::fstat(descriptor, &status) == 0 && status.st_size > 0 && ::flock(descriptor, LOCK_EX | LOCK_NB) == 0)
            ::unlink(path.c_str());
        ::close(descriptor);
    }
}

// Through which a file that has no name can be given one.
constexpr const char* kOwnDescriptors = "/proc/self/fd";

}  // namespace

OpenFile::OpenFile(fs::path path, Readers readers)
    : path_(std::move(path)),
      descriptor_(open_descriptor(with_folders(path_), O_RDWR | O_CREAT | O_NOFOLLOW, mode_for(readers))) {
    if (descriptor_ < 0) cannot("open", path_, errno);
    size_ = std::max<off_t>(::lseek(descriptor_, 0, SEEK_END), 0);
}

OpenFile::~OpenFile() { ::close(descriptor_); }

bool OpenFile::try_lock() {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
        if (errno == ENOSYS || errno == EOPNOTSUPP || errno == ENOLCK) return true;
        if (errno != EWOULDBLOCK && errno != EINTR) cannot("lock", path_, errno);
        return false;
    }
    struct stat status {};
    return ::fstat(descriptor_, &status) == 0 && status.st_nlink > 0;
}

void OpenFile::read(const std::function<void(std::string_view)>& receive) const {
    std::string buffer(1 << 20, '\0');
    uint64_t offset = 0;
    const auto read_some = [&] {
        return ::pread(descriptor_, buffer.data(), std::min(buffer.size(), size_ - offset), static_cast<off_t>(offset));
    };
    while (const ssize_t got = read_some()) {
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) cannot("read", path_, errno);
        receive({buffer.data(), static_cast<size_t>(got)});
        offset += got;
    }
}

void OpenFile::append(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_));
        if (written < 0 && errno != EINTR) cannot("write", path_, errno);
        if (written <= 0) continue;
        bytes.remove_prefix(written);
        size_ += written;
    }
}

void OpenFile::clear() {
    if (::ftruncate(descriptor_, 0) != 0) cannot("write", path_, errno);
    size_ = 0;
}

void OpenFile::commit_as(const fs::path& destination) {
    if (::fsync(descriptor_) != 0 || ::rename(path_.c_str(), destination.c_str()) != 0)
        cannot("write", destination, errno);
}

void replace_file(const fs::path& path, std::string_view content) {
    replace_file(path, Readers::anyone, [&](OpenFile& file) { file.append(content); });
}

void replace_file(const fs::path& path, Readers readers, const std::function<void(OpenFile&)>& write) {
    const Temporary temporary(with_folders(path));
    remove_abandoned_temporaries(path.parent_path());
    fs::path name = temporary.path;  // copied first, since nothing may throw between `open` and the OpenFile
    int descriptor = -1;
    if (::access(kOwnDescriptors, X_OK) == 0)
        descriptor = open_descriptor(path.parent_path(), O_RDWR | O_TMPFILE, mode_for(readers));
    const bool nameless = descriptor >= 0;
    if (!nameless) descriptor = open_descriptor(name, O_RDWR | O_CREAT | O_EXCL, mode_for(readers));
    if (descriptor < 0) cannot("write", path, errno);
    OpenFile file(std::move(name), descriptor);
    ::flock(descriptor, LOCK_EX);  // where this fails, so does the attempt of whoever would remove the file
    write(file);
    // The long wait for the disk comes before the file has any name.
    if (nameless && (::fsync(descriptor) != 0 || ::linkat(AT_FDCWD, text("{}/{}", kOwnDescriptors, descriptor).c_str(),
                                                          AT_FDCWD, temporary.path.c_str(), AT_SYMLINK_FOLLOW) != 0))
        cannot("write", path, errno);
    file.commit_as(path);
}

void replace_link(const fs::path& path, const fs::path& target) {
    const Temporary temporary(with_folders(path));
    if (::symlink(target.c_str(), temporary.path.c_str()) != 0 || ::rename(temporary.path.c_str(), path.c_str()) != 0)
        cannot("make the symbolic link", path, errno);
}

uint64_t remove_tree(const fs::path& path) {
    std::error_code error;
    const fs::file_status status = fs::symlink_status(path, error);
    if (status.type() == fs::file_type::not_found) return 0;
    uint64_t bytes = fs::is_regular_file(status) ? size_on_disk(path).value_or(0) : 0;
    if (fs::is_directory(status))
        for (const std::string& name : names_in(path, error)) bytes += remove_tree(path / name);
    fs::remove(path, error);
    if (error) cannot("remove", path, error.value());
    return bytes;
}

std::vector<std::string> files_under(const fs::path& folder) {
    std::vector<std::string> paths;
    std::error_code ignored;
    for (const std::string& name : names_in(folder, ignored)) {
        if (fs::is_directory(fs::symlink_status(folder / name, ignored)))
            for (const std::string& below : files_under(folder / name)) paths.push_back(text("{}/{}", name, below));
        else
            paths.push_back(name);
    }
    return paths;
}

std::optional<uint64_t> size_on_disk(const fs::path& path) {
    std::error_code error;
    const uint64_t size = fs::file_size(path, error);
    return error ? std::nullopt : std::optional(size);
}

}  // namespace kerf
