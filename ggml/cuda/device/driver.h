// The few calls of the CUDA driver that the runtime has no counterpart of. The driver is loaded at run time.
#pragma once

#include <cuda.h>

namespace kerf::cuda {

struct Driver {
    CUresult (*get_context)(CUcontext*);
    CUresult (*set_context)(CUcontext);
    CUresult (*wait_for_value)(CUstream, CUdeviceptr, cuuint32_t, unsigned flags);
};

// Throws Status::device if there is none.
const Driver& driver();

}  // namespace kerf::cuda
