// Where kernels are launched. Each folder's kernels.h declares its kernels' arguments and launchers. Launchers check
// nothing: their callers in the .cpp files do. Activations are f32, dense and row-major unless said otherwise.
#pragma once

#include <cuda_runtime_api.h>

namespace kerf::cuda {

struct Stream {
    cudaStream_t handle = nullptr;
    int device = 0;
    bool overlap = false;  // programmatic dependent launch: a kernel may start while the one before it finishes
    bool dry = false;      // launch nothing: the step is only being planned
};

// The architecture that the current device's kernels were compiled for (86 for compute_86), or 0 if the build has none.
int kernel_architecture();

}  // namespace kerf::cuda
