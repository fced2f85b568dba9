#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace kerf {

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

// Says that a part of a mapped file is read a few bytes at a time, so that a fault fetches one page and no more.
void expect_scattered_reads(std::span<const uint8_t> mapped);

}  // namespace kerf
