#pragma once

#include "ggml/cuda/device/api.h"
#include "ggml/exec/memory_plan.h"

namespace kerf::cuda {

// One allocation. Until it is made, its addresses are made up, which lets a step be planned by running it dry.
class Region : public Layout {
public:
    void allocate(std::string_view purpose) { memory_ = cuda::allocate(size(), purpose); }

    template <class T = uint8_t>
    T* at(uint64_t offset) const {
        constexpr uintptr_t kImaginary = uintptr_t{1} << 60;
        return reinterpret_cast<T*>((memory_ ? reinterpret_cast<uintptr_t>(memory_.get()) : kImaginary) + offset);
    }

private:
    DeviceMemory memory_;
};

}  // namespace kerf::cuda
