// Reading files (mapped, as bytes, or as text) and listing folders.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "base/os/bus_errors.h"

namespace kerf {

// Tells a file from any other, whatever it is called, and from itself after a write.
struct FileVersion {
    uint64_t device = 0, inode = 0, size = 0;
    int64_t modified_seconds = 0, modified_nanoseconds = 0;

    // Nothing if there is no such file.
    static std::optional<FileVersion> of(const std::filesystem::path& path);
    bool operator==(const FileVersion&) const = default;
};

// A whole file, mapped read-only. If another program cuts it short, the lost part reads as zeros under a
// BusErrorHandler, so a reader must call `check_unchanged` before it trusts what it has read.
class MappedFile {
public:
    explicit MappedFile(std::filesystem::path path);
    MappedFile(const MappedFile&) = delete;
    MappedFile& operator=(const MappedFile&) = delete;
    ~MappedFile();

    const std::filesystem::path& path() const { return path_; }
    std::span<const uint8_t> bytes() const { return {data_, version_.size}; }

    // A copy of up to `count` bytes. For scattered small parts this is cheaper than faulting their pages in.
    std::string copy(uint64_t offset, size_t count) const;

    // Says that `part` of the file has been copied and need not count as this process's memory. It stays readable.
    void release(std::span<const uint8_t> part) const;

    // Throws Status::io if the file has been written to since it was opened, or a read has failed. Removing or renaming
    // it changes nothing. This makes a system call, whereas `has_faulted` knows only of failed reads, and makes none.
    void check_unchanged() const;
    bool has_faulted() const { return guard_ && guard_->has_faulted(); }

private:
    void close();

    std::filesystem::path path_;
    int descriptor_;
    FileVersion version_;
    const uint8_t* data_ = nullptr;
    std::optional<BusErrorGuard> guard_;
};

inline std::string_view as_text(std::span<const uint8_t> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// At least the first `enough` bytes of a file or a pipe, or all that there are.
std::string read_file(const std::filesystem::path& path, size_t enough = SIZE_MAX);

constexpr size_t kMaxTextFileBytes = size_t{256} << 20;  // the largest published tokenizer.json has an eighth of that

// The content as UTF-8, without its byte-order mark. It may be stored as UTF-16 if it has such a mark. More than
// `limit` stored bytes are Status::unsupported, also from a pipe that never ends.
std::string read_text_file(const std::filesystem::path& path, size_t limit = kMaxTextFileBytes);
std::string read_standard_input(size_t limit);

// For UTF-8 that does not come through those two.
void drop_byte_order_mark(std::string& content);

// The names in a folder, sorted. Use this and not libstdc++'s directory iterators, which end the process when an
// allocation fails.
std::vector<std::string> names_in(const std::filesystem::path& folder, std::error_code& error);

}  // namespace kerf
