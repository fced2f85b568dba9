#include "ggml/base/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <set>
#include <system_error>

#include "ggml/base/error.h"
#include "ggml/base/numeric.h"

namespace kerf {
namespace {

[[noreturn]] void cannot_read(const std::filesystem::path& path, int code) {
    throw Error(code == ENOENT ? Status::not_found : Status::io, "cannot read {}: {}", path.string(),
                std::generic_category().message(code));
}

struct InputFile {
    explicit InputFile(const std::filesystem::path& path) : descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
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

std::string read_text(int descriptor, const std::filesystem::path& name) {
    std::string content = read_bytes(descriptor, name, SIZE_MAX);
    if (content.starts_with("\xEF\xBB\xBF")) content.erase(0, 3);
    return content;
}

// What follows `key` and its separators, on the first line of a system file that starts with it.
std::string system_field(const std::string& file, std::string_view key = "") {
    std::ifstream in(file);
    for (std::string line; std::getline(in, line);)
        if (line.starts_with(key))
            return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
    return "";
}

uint64_t system_number(const std::string& file, std::string_view key = "") {
    return std::strtoull(system_field(file, key).c_str(), nullptr, 10);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
    const InputFile file(path);
    struct stat status {};
    if (::fstat(file.descriptor, &status) != 0) cannot_read(path, errno);
    if (S_ISDIR(status.st_mode)) cannot_read(path, EISDIR);
    if (status.st_size == 0) return;
    void* data = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.descriptor, 0);
    if (data == MAP_FAILED) cannot_read(path, errno);
    data_ = static_cast<const uint8_t*>(data);
    size_ = status.st_size;
}

MappedFile::~MappedFile() {
    if (data_) ::munmap(const_cast<uint8_t*>(data_), size_);
}

void MappedFile::release(std::span<const uint8_t> part) const {
    static const size_t page = ::sysconf(_SC_PAGESIZE);
    const size_t offset = part.data() - data_, begin = offset / page * page, end = (offset + part.size()) / page * page;
    if (begin < end) ::madvise(const_cast<uint8_t*>(data_) + begin, end - begin, MADV_DONTNEED);
}

HostMemory::HostMemory(size_t size) {
    if (size == 0) return;
    void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw Error(Status::out_of_memory, "cannot allocate {} of host memory", bytes_text(size));
    ::madvise(data, size, MADV_HUGEPAGE);
    data_ = {static_cast<uint8_t*>(data), Unmap{size}};
}

void HostMemory::Unmap::operator()(uint8_t* data) const { ::munmap(data, size); }

std::optional<SharedLibrary> SharedLibrary::open(std::initializer_list<std::string> names) {
    for (const std::string& name : names)
        if (void* handle = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle, name);
    return std::nullopt;
}

void* SharedLibrary::symbol(const char* name) const {
    if (void* address = ::dlsym(handle_, name)) return address;
    throw Error(Status::unsupported, "{} has no function {}; install a newer version of it", name_, name);
}

std::string read_text_file(const std::filesystem::path& path) { return read_text(InputFile(path).descriptor, path); }

std::string read_standard_input() { return read_text(STDIN_FILENO, "the standard input"); }

std::string read_file(const std::filesystem::path& path, size_t enough) {
    return read_bytes(InputFile(path).descriptor, path, enough);
}

std::optional<std::string> environment(const char* name) {
    const char* value = std::getenv(name);
    return value && *value ? std::optional<std::string>(value) : std::nullopt;
}

int usable_cores() {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    std::set<std::string> cores;  // hyperthreads of one core list the same siblings
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        const std::string siblings =
            system_field(text("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
        cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
    }
    uint64_t count = cores.size();
    const std::vector<std::string> limit = split(system_field("/sys/fs/cgroup/cpu.max"), ' ');
    if (limit.size() == 2) {
        const uint64_t quota = std::strtoull(limit[0].c_str(), nullptr, 10);
        const uint64_t period = std::strtoull(limit[1].c_str(), nullptr, 10);
        if (quota && period) count = std::min(count, ceil_div(quota, period));
    }
    return static_cast<int>(std::max<uint64_t>(count, 1));
}

uint64_t available_host_memory() {
    uint64_t available = system_number("/proc/meminfo", "MemAvailable") << 10;
    if (available == 0) available = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
    if (const uint64_t limit = system_number("/sys/fs/cgroup/memory.max")) {
        const std::string usage =
            "/sys/fs/cgroup/memory.stat";  // the page cache can be reclaimed, so it is not counted
        const uint64_t held = system_number(usage, "anon ") + system_number(usage, "shmem ");
        available = std::min(available, limit - std::min(limit, held));
    }
    return available;
}

std::string cpu_name() {
    const std::string name = system_field("/proc/cpuinfo", "model name");
    return name.empty() ? "CPU" : name;
}

}  // namespace kerf
