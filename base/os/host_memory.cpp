#include "base/os/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

namespace kerf {

HostMemory::HostMemory(size_t size) {
    if (size == 0) return;
    void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw Error(Status::out_of_memory, "cannot allocate {} of host memory", bytes_text(size));
    ::madvise(data, size, MADV_HUGEPAGE);
    data_ = {static_cast<uint8_t*>(data), Unmap{size}};
}

void HostMemory::Unmap::operator()(uint8_t* data) const { ::munmap(data, size); }

void expect_scattered_reads(std::span<const uint8_t> mapped) {
    const size_t before = reinterpret_cast<uintptr_t>(mapped.data()) % ::sysconf(_SC_PAGESIZE);
    ::madvise(const_cast<uint8_t*>(mapped.data()) - before, before + mapped.size(), MADV_RANDOM);
}

}  // namespace kerf
