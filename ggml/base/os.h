// The operating system, as far as the standard library does not cover it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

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

// Zero-filled, page-aligned memory, in huge pages where the system grants them. A page costs nothing until touched.
class HostMemory {
public:
    HostMemory() = default;
    explicit HostMemory(size_t size);

    uint8_t* data() const { return data_.get(); }

private:
    struct Unmap {
        size_t size;
        void operator()(uint8_t* data) const;
    };
    std::unique_ptr<uint8_t, Unmap> data_{nullptr, Unmap{0}};
};

// A library loaded at run time, so that the program starts without it. It is never unloaded.
class SharedLibrary {
public:
    // The first of `names` that loads.
    static std::optional<SharedLibrary> open(std::initializer_list<std::string> names);

    // Throws if the symbol is missing.
    template <class Function>
    void bind(Function*& function, const char* name) const {
        function = reinterpret_cast<Function*>(symbol(name));
    }

private:
    SharedLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
    void* symbol(const char* name) const;

    void* handle_;
    std::string name_;
};

// A text file's content, without its byte-order mark.
std::string read_text_file(const std::filesystem::path& path);
std::string read_standard_input();

// At least the first `enough` bytes of a file or a pipe, or all that there are.
std::string read_file(const std::filesystem::path& path, size_t enough);

// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

// Physical cores that this process may use, within its affinity mask and its container's quota.
int usable_cores();

// Memory that can be had without swapping, within the container's limit.
uint64_t available_host_memory();

std::string cpu_name();

}  // namespace kerf
