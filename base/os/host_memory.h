#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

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

}  // namespace kerf
