#include "ggml/cuda/device/stream.h"

#include "base/error.h"

namespace kerf::cuda {

void check_shared_memory(const Stream& stream, int bytes) {
    if (bytes > stream.shared_memory)
        throw Error(Status::internal, "a kernel asks for {} bytes of shared memory, and the card has {}", bytes,
                    stream.shared_memory);
}

}  // namespace kerf::cuda
