// Timing a card, in about a sixteenth of a second, and the kernels that do it.
#pragma once

#include "ggml/cuda/device/stream.h"
#include "ggml/exec/device.h"

namespace kerf::cuda {

// Of the current device. Throws if it has no room for the test.
Speeds time_card(const Device& card);

// Loads a kernel on the current device, and gives the architecture that it was compiled for (86 for compute_86).
cudaError_t find_kernel_architecture(int& architecture);

// Reads the bytes, which are zeros and a multiple of 16.
void launch_read_probe(const Stream& stream, int multiprocessors, void* zeros, uint64_t bytes);

// Keeps the tensor cores busy, and returns how many multiply-adds that takes. `sink` is a word that it never writes.
double launch_mma_probe(const Stream& stream, int multiprocessors, bool int8, void* sink);

}  // namespace kerf::cuda
