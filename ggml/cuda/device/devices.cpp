// Describing the NVIDIA cards.
#include <algorithm>

#include "base/error.h"
#include "base/os/machine.h"
#include "ggml/cuda/backend.h"
#include "ggml/cuda/device/api.h"
#include "ggml/cuda/device/stream.h"
#include "ggml/exec/known_cards.h"

namespace kerf::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

// Narrows a description to what a card of another architecture offers, so that it takes that card's code paths.
void imitate(Device& device, const std::string& like) {
    const KnownCard& card = known_card(like, "KERF_CUDA_LIKE");
    device.architecture = card.architecture;
    device.shared_memory = std::min(device.shared_memory, card.shared_memory);
    device.dependent_launch &= device.architecture >= kDependentLaunchArchitecture;
    device.model += " as " + like;
}

void describe(Device& device) {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, device.index), "describing itself");
    device.model = card.name;
    device.total_bytes = card.totalGlobalMem;
    device.architecture = 10 * card.major + card.minor;
    device.multiprocessors = card.multiProcessorCount;
    device.shared_memory = static_cast<int>(card.sharedMemPerBlockOptin);
    device.shares_host_memory = card.integrated != 0;
    if (device.architecture < kOldestArchitecture)
        throw Error(Status::unsupported, "it is sm_{}, and kerf needs sm_80 (Ampere) or later", device.architecture);
    int kilohertz = 0;
    check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, device.index), "describing itself");
    device.bandwidth = 2e3 * kilohertz * card.memoryBusWidth / 8;
    const DeviceScope scope(device.index);
    const int compiled_for = kernel_architecture();
    if (compiled_for == 0)
        throw Error(Status::unsupported, "this build has no kernels for sm_{0}; rebuild with `make CUDA_ARCH={0}`",
                    device.architecture);
    // Code compiled for an older card contains no wait, even when a newer card runs it.
    device.dependent_launch = compiled_for >= kDependentLaunchArchitecture;
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "reporting its memory");
    device.free_bytes = free;
}

}  // namespace

std::vector<Device> devices() {
    int count = 0, driver = 0;
    if (const cudaError_t result = cudaGetDeviceCount(&count); result != cudaSuccess) {
        cudaGetLastError();
        cudaDriverGetVersion(&driver);
        if (result == cudaErrorNoDevice || result == cudaErrorStubLibrary || driver == 0) return {};
        Device unknown{Device::cuda, 0, "NVIDIA GPU"};
        unknown.unusable =
            text("{}; the driver supports CUDA {}.{} and this build uses CUDA {}, so update or reload the driver",
                 cudaGetErrorString(result), driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
        return {unknown};
    }
    std::vector<Device> found;
    for (int index = 0; index < count; ++index) {
        Device device{Device::cuda, index};
        device.threads = usable_cores();
        try {
            describe(device);
        } catch (const Error& error) {
            device.unusable = error.what();
        }
        if (const auto like = environment("KERF_CUDA_LIKE")) imitate(device, *like);
        found.push_back(device);
    }
    return found;
}

}  // namespace kerf::cuda
