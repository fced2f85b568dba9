// What a card's architecture offers to kernels. It needs no CUDA.
#pragma once

#include "ggml/exec/device.h"

namespace kerf::cuda {

// What each of `blocks` thread blocks may use if they are to share a multiprocessor.
inline int shared_memory_per_block(const Device& device, int blocks) {
    constexpr int kReserved = 1024;  // that the system takes for each block
    return (device.shared_memory + kReserved) / blocks / 128 * 128 - kReserved;
}

// What a block asks for so that no more than `blocks` share a multiprocessor. A kernel that starts early would
// otherwise crowd onto the multiprocessors that the previous one leaves first.
inline int shared_memory_to_limit(const Device& device, int blocks) {
    return shared_memory_per_block(device, blocks + 1) + 384;
}

// An estimate of the GEMM's rate on one multiprocessor, from the data sheets. It only weighs one split of K against
// another.
inline int gemm_operations_per_clock(const Device& device, bool int8) {
    return device.favours_int8() && !int8 ? 480 : 1800;
}

}  // namespace kerf::cuda
