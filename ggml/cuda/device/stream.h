// Where kernels are launched. Each folder's kernels.h declares its kernels' arguments and launchers. Launchers check
// nothing: their callers in the .cpp files do. Activations are f32, dense and row-major unless said otherwise.
#pragma once

#include <cuda_runtime_api.h>

namespace kerf::cuda {

struct Stream {
    cudaStream_t handle = nullptr;
    int device = 0;
    int multiprocessors = 0, shared_memory = 0;  // the device's; in bytes, the most that a block may have
    bool overlap = false;  // programmatic dependent launch: a kernel may start while the one before it finishes
    bool dry = false;      // launch nothing: the step is only being planned
};

// Throws unless a block may have that much. It holds a card that imitates another to that one's limit, and a plan too.
void check_shared_memory(const Stream& stream, int bytes);

}  // namespace kerf::cuda
