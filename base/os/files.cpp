#include "base/os/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <iconv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/error.h"
#include "base/os/descriptors.h"

namespace kerf {
namespace {

[[noreturn]] void cannot_read(const std::filesystem::path& path, int code) {
    throw Error(code == ENOENT ? Status::not_found : Status::io, "cannot read {}: {}", path.string(),
                std::generic_category().message(code));
}

struct InputFile {
    explicit InputFile(const std::filesystem::path& path) : descriptor(open_descriptor(path, O_RDONLY)) {
        if (descriptor < 0) cannot_read(path, errno);
    }
    InputFile(const InputFile&) = delete;
    InputFile& operator=(const InputFile&) = delete;
    ~InputFile() { ::close(descriptor); }

    int descriptor;
};

// Read, not mapped, so that pipes work too.
std::string read_bytes(int descriptor, const std::filesystem::path& name, size_t enough) {
    std::string content, piece(1 << 16, '\0');
    while (const ssize_t got = ::read(descriptor, piece.data(), piece.size())) {
        if (got < 0 && errno != EINTR) cannot_read(name, errno);
        if (got > 0) content.append(piece, 0, got);
        if (content.size() >= enough) break;
    }
    return content;
}

// `marked` begins with a byte-order mark.
std::string from_utf16(std::string marked, const std::filesystem::path& name) {
    iconv_t opened = ::iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(opened) == -1)
        throw Error(Status::unsupported, "this system cannot convert {} from UTF-16; save it as UTF-8", name.string());
    const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, ::iconv_close);
    std::string converted(marked.size() / 2 * 3, '\0');
    char *from = marked.data(), *to = converted.data();
    size_t unread = marked.size(), room = converted.size();
    if (::iconv(converter.get(), &from, &unread, &to, &room) == SIZE_MAX)
        throw Error(Status::bad_file, "{} is not valid UTF-16 at byte offset {}", name.string(), from - marked.data());
    converted.resize(converted.size() - room);
    return converted;
}

std::string read_text(int descriptor, const std::filesystem::path& name, size_t limit) {
    struct stat status {};
    const bool known_to_exceed = ::fstat(descriptor, &status) == 0 && static_cast<uint64_t>(status.st_size) > limit;
    std::string content = known_to_exceed ? "" : read_bytes(descriptor, name, limit);
    if (known_to_exceed || (content.size() >= limit && content.size() + read_bytes(descriptor, name, 1).size() > limit))
        throw Error(Status::unsupported, "{} is larger than the limit of {}", name.string(), bytes_text(limit));
    if (content.starts_with(std::string_view("\xFF\xFE\0\0", 4)))
        throw Error(Status::unsupported, "{} is UTF-32; save it as UTF-8", name.string());
    if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) return from_utf16(std::move(content), name);
    drop_byte_order_mark(content);
    return content;
}

FileVersion version_of(const struct stat& status) {
    return {.device = status.st_dev,
            .inode = status.st_ino,
            .size = static_cast<uint64_t>(status.st_size),
            .modified_seconds = status.st_mtim.tv_sec,
            .modified_nanoseconds = status.st_mtim.tv_nsec};
}

}  // namespace

std::optional<FileVersion> FileVersion::of(const std::filesystem::path& path) {
    struct stat status {};
    return ::stat(path.c_str(), &status) == 0 ? std::optional(version_of(status)) : std::nullopt;
}

MappedFile::MappedFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open_descriptor(path_, O_RDONLY)) {
    if (descriptor_ < 0) cannot_read(path_, errno);
    try {
        struct stat status {};
        if (::fstat(descriptor_, &status) != 0) cannot_read(path_, errno);
        if (S_ISDIR(status.st_mode)) cannot_read(path_, EISDIR);
        version_ = version_of(status);
        if (version_.size == 0) return;
        void* data = ::mmap(nullptr, version_.size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
        if (data == MAP_FAILED) cannot_read(path_, errno);
        data_ = static_cast<const uint8_t*>(data);
        guard_.emplace(bytes());
    } catch (...) {
        close();
        throw;
    }
}

MappedFile::~MappedFile() { close(); }

void MappedFile::close() {
    guard_.reset();
    if (data_) ::munmap(const_cast<uint8_t*>(data_), version_.size);
    ::close(descriptor_);
}

std::string MappedFile::copy(uint64_t offset, size_t count) const {
    KERF_ASSERT(offset <= version_.size);
    std::string part(std::min<uint64_t>(count, version_.size - offset), '\0');
    for (size_t done = 0; done < part.size();) {
        const ssize_t got = ::pread(descriptor_, &part[done], part.size() - done, static_cast<off_t>(offset + done));
        if (got == 0) check_unchanged();
        if (got == 0 || (got < 0 && errno != EINTR)) cannot_read(path_, got == 0 ? EIO : errno);
        if (got > 0) done += got;
    }
    return part;
}

void MappedFile::check_unchanged() const {
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0) cannot_read(path_, errno);
    if (version_of(status) != version_)
        throw Error(Status::io, "{} changed while it was being read; try again once nothing writes to it",
                    path_.string());
    if (has_faulted()) cannot_read(path_, EIO);
}

void MappedFile::release(std::span<const uint8_t> part) const {
    static const size_t page = ::sysconf(_SC_PAGESIZE);
    const size_t offset = part.data() - data_, begin = offset / page * page, end = (offset + part.size()) / page * page;
    if (begin < end) ::madvise(const_cast<uint8_t*>(data_) + begin, end - begin, MADV_DONTNEED);
}

std::string read_file(const std::filesystem::path& path, size_t enough) {
    return read_bytes(InputFile(path).descriptor, path, enough);
}

std::string read_text_file(const std::filesystem::path& path, size_t limit) {
    return read_text(InputFile(path).descriptor, path, limit);
}

std::string read_standard_input(size_t limit) { return read_text(STDIN_FILENO, "the standard input", limit); }

void drop_byte_order_mark(std::string& content) {
    if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; content.starts_with(kMark)) content.erase(0, kMark.size());
}

std::vector<std::string> names_in(const std::filesystem::path& folder, std::error_code& error) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
    std::vector<std::string> names;
    while (listing) {
        errno = 0;
        const dirent* entry = ::readdir(listing.get());
        if (!entry) break;
        if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
    }
    error.assign(errno, std::generic_category());
    std::ranges::sort(names);
    return names;
}

}  // namespace kerf
