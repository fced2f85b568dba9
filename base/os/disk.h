// Writing to disk so that neither a crash nor a second process leaves a damaged file that looks whole.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/error.h"

namespace kerf {

// What everything here throws, for the caller to add its advice.
struct DiskError : Error {
    DiskError(const Error& error, std::error_code code) : Error(error), reason(code) {}
    std::error_code reason;
};

// Of a new file, as far as the umask allows.
enum class Readers : uint8_t { anyone, owner };

// A file that is open for reading and appending. It and its folders are created if need be. It appends where it last
// knew the end to be, so two processes that write the same content do no harm even on a disk whose locks do not work.
class OpenFile {
public:
    explicit OpenFile(std::filesystem::path path, Readers readers = Readers::anyone);
    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    ~OpenFile();

    // Takes the lock that Python's filelock uses, which ends with this object or its process. False if another holds
    // it, or if its last holder has removed the file meanwhile: then open it anew. True on a disk that has no locks.
    bool try_lock();

    uint64_t size() const { return size_; }
    void read(const std::function<void(std::string_view)>& receive) const;
    void append(std::string_view bytes);
    void clear();

    // Puts the content on the disk, and only then gives the file its lasting name.
    void commit_as(const std::filesystem::path& destination);

private:
    friend void replace_file(const std::filesystem::path&, Readers, const std::function<void(OpenFile&)>&);
    OpenFile(std::filesystem::path path, int descriptor) noexcept : path_(std::move(path)), descriptor_(descriptor) {}

    std::filesystem::path path_;
    int descriptor_;
    uint64_t size_ = 0;
};

// These replace what was there in a single step. A process that is killed meanwhile leaves no partial file, or on a
// file system that has no nameless files, one that the next replacement in its folder removes.
void replace_file(const std::filesystem::path& path, std::string_view content);
void replace_file(const std::filesystem::path& path, Readers readers, const std::function<void(OpenFile&)>& write);
void replace_link(const std::filesystem::path& path, const std::filesystem::path& target);

// Removes a file, a link, or a folder with all in it, if it is there. No link is followed. Returns the files' bytes.
uint64_t remove_tree(const std::filesystem::path& path);

// The paths of all that is no folder below `folder`, relative to it. No link to a folder is followed.
std::vector<std::string> files_under(const std::filesystem::path& folder);

// Nothing unless `path` is a regular file, or a link to one.
std::optional<uint64_t> size_on_disk(const std::filesystem::path& path);

}  // namespace kerf
