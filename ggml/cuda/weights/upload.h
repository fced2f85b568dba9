#pragma once

#include "ggml/cuda/weights/format.h"
#include "ggml/exec/program.h"

namespace kerf::cuda {

struct Upload {
    const Weight* weight;
    Matrix target;
    bool to_host = false;  // the target is in host memory
};

// Reads, packs and copies the weights in strips on all threads. The host holds one strip per thread, never a whole
// copy.
void upload_weights(const std::vector<Upload>& uploads, const Device& device, const LoadProgress& progress);

}  // namespace kerf::cuda
