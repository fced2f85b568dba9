// Describing the NVIDIA cards.
#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/os/machine.h"
#include "ggml/cuda/backend.h"
#include "ggml/cuda/device/api.h"
#include "ggml/cuda/device/probe.h"
#include "ggml/exec/known_cards.h"

namespace kerf::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

// Narrows a description to what a card of another architecture offers, so that it takes that card's code paths.
void imitate(Device& device, const std::string& like) {
    const Device card = known_card(like, "KERF_CUDA_LIKE");
    device.architecture = card.architecture;
    device.shared_memory = std::min(device.shared_memory, card.shared_memory);
    device.dependent_launch &= device.architecture >= kDependentLaunchArchitecture;
    device.model += " as " + like;
}

int attribute(const Device& device, cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device.index), "describing itself");
    return value;
}

// This needs no context on the card.
void describe(Device& device) {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, device.index), "describing itself");
    device.model = card.name;
    device.total_bytes = card.totalGlobalMem;
    device.free_bytes = device.total_bytes - std::min(device.total_bytes, kDriversOwnBytes);
    device.architecture = 10 * card.major + card.minor;
    device.multiprocessors = card.multiProcessorCount;
    device.shared_memory = static_cast<int>(card.sharedMemPerBlockOptin);
    device.shares_host_memory = card.integrated != 0;
    if (device.architecture < kOldestArchitecture)
        throw Error(Status::unsupported, "it is sm_{}, and kerf needs sm_80 (Ampere) or later", device.architecture);
    device.bandwidth = 2e3 * attribute(device, cudaDevAttrMemoryClockRate) * card.memoryBusWidth / 8;
    device.watchdog = attribute(device, cudaDevAttrKernelExecTimeout) != 0;
    device.speeds = nominal_speeds(device);
}

int kernel_architecture(const Device& device) {
    int architecture = 0;
    const cudaError_t result = find_kernel_architecture(architecture);
    if (result == cudaSuccess) return architecture;
    cudaGetLastError();
    // The driver compiles PTX only if it is as new as the toolkit that wrote it.
    if (result == cudaErrorUnsupportedPtxVersion)
        throw Error(Status::unsupported,
                    "this build has no machine code for sm_{0}, and the driver is too old to make it; update the "
                    "driver to CUDA {1}.{2}, or rebuild with `make CUDA_ARCH={0}`",
                    device.architecture, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction)
        throw Error(Status::unsupported, "this build has no kernels for sm_{0}; rebuild with `make CUDA_ARCH={0}`",
                    device.architecture);
    throw Error(Status::device, "its kernels cannot be loaded: {}", cudaGetErrorString(result));
}

// Once in a process, so that its plans agree with each other, and its own models' work is never in the figures.
Speeds speeds_of(const Device& device) {
    static std::mutex mutex;
    static std::map<int, Speeds> known;
    const std::lock_guard lock(mutex);
    try {
        if (!known.contains(device.index)) known[device.index] = time_card(device);
    } catch (const Error& error) {
        if (error.status() != Status::out_of_memory) throw;
        return device.speeds;
    }
    return known[device.index];
}

void open(Device& device) {
    const DeviceScope scope(device.index);
    // Code compiled for an older card contains no wait, even when a newer card runs it.
    device.dependent_launch = kernel_architecture(device) >= kDependentLaunchArchitecture;
    // There the default is to sleep in a wait, and every token has one.
    if (device.shares_host_memory) check(cudaSetDeviceFlags(cudaDeviceScheduleSpin), "starting");
    device.speeds = speeds_of(device);
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "reporting its memory");
    device.free_bytes = free;
}

}  // namespace

std::vector<Device> devices(const std::string& list) {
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
    std::vector<std::string> named = split(list, ',');
    for (std::string& name : named) std::erase(name, ' ');
    std::vector<Device> found;
    for (int index = 0; index < count; ++index) {
        Device device{Device::cuda, index};
        device.threads = usable_cores();
        try {
            describe(device);
            if (list == "auto" || std::ranges::count(named, device.name())) open(device);
        } catch (const Error& error) {
            device.unusable = error.what();
        }
        if (const auto like = environment("KERF_CUDA_LIKE")) imitate(device, *like);
        found.push_back(device);
    }
    return found;
}

}  // namespace kerf::cuda
