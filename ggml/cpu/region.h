// Memory that is laid out when a graph is compiled, and allocated when it is loaded.
#pragma once

#include <algorithm>

#include "base/numeric.h"
#include "base/os/host_memory.h"
#include "ggml/exec/memory_plan.h"

namespace kerf::cpu {

// A reserved array of rows, each of which starts a cache line. It may be read once its Region is allocated.
template <class T>
class Buffer {
public:
    Buffer() = default;
    Buffer(const HostMemory& memory, uint64_t offset, uint64_t stride)
        : memory_(&memory), offset_(offset), stride_(stride) {}

    T* operator[](int64_t row) const { return reinterpret_cast<T*>(memory_->data() + offset_ + row * stride_); }
    T* data() const { return (*this)[0]; }
    int64_t stride() const { return static_cast<int64_t>(stride_); }  // in bytes

private:
    const HostMemory* memory_ = nullptr;
    uint64_t offset_ = 0, stride_ = 0;
};

class Region {
public:
    Region() = default;
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;

    template <class T>
    Buffer<T> reserve(int64_t width, int64_t rows = 1) {
        const uint64_t stride = round_up(width * sizeof(T), 64), offset = layout_.add(stride * rows);
        size_ = std::max(size_, layout_.size());
        return {memory_, offset, stride};
    }

    // What is reserved from now on overlaps what was reserved before.
    void rewind() { layout_ = {}; }

    uint64_t size() const { return size_; }
    void allocate() { memory_ = HostMemory(size_); }

private:
    Layout layout_;
    uint64_t size_ = 0;
    HostMemory memory_;
};

}  // namespace kerf::cpu
