#include "ggml/cuda/device/driver.h"

#include "base/error.h"
#include "base/os/shared_library.h"

namespace kerf::cuda {

const Driver& driver() {
    static const Driver loaded = [] {
        const auto library = SharedLibrary::open({"libcuda.so.1"});
        if (!library) throw Error(Status::device, "NVIDIA's driver, libcuda.so.1, cannot be loaded");
        Driver found{};
        library->bind(found.get_context, "cuCtxGetCurrent");
        library->bind(found.set_context, "cuCtxSetCurrent");
        library->bind(found.wait_for_value, "cuStreamWaitValue32_v2");
        return found;
    }();
    return loaded;
}

}  // namespace kerf::cuda
