// Reading files (mapped, as bytes, or as text) and listing folders.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <vector>

namespace kerf {

// A whole file, mapped read-only.
class MappedFile {
public:
    explicit MappedFile(const std::filesystem::path& path);
    MappedFile(const MappedFile&) = delete;
    MappedFile& operator=(const MappedFile&) = delete;
    ~MappedFile();

    std::span<const uint8_t> bytes() const { return {data_, size_}; }

    // Says that `part` of the file has been copied and need not count as this process's memory. It stays readable.
    void release(std::span<const uint8_t> part) const;

private:
    const uint8_t* data_ = nullptr;
    size_t size_ = 0;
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

// The names in a folder, sorted. Use this and not libstdc++'s directory iterators, which end the process when an
// allocation fails.
std::vector<std::string> names_in(const std::filesystem::path& folder, std::error_code& error);

}  // namespace kerf
