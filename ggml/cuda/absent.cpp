// Stands in for the backend in a build without nvcc.
#include <filesystem>

#include "base/error.h"
#include "ggml/cuda/backend.h"

namespace kerf::cuda {
namespace {

constexpr const char* kRemedy =
    "this build has no CUDA backend; install the CUDA toolkit (12 or later), put nvcc on the PATH and run `make` again";

}  // namespace

std::vector<Device> devices(const std::string& /*list*/) {
    std::error_code ignored;
    const auto exists = [&](const char* path) { return std::filesystem::exists(path, ignored); };
    if (!exists("/dev/nvidia0") && !exists("/usr/lib/wsl/lib/libcuda.so.1")) return {};
    Device card{Device::cuda, 0, "NVIDIA GPU"};
    card.unusable = kRemedy;
    return {card};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the real backend's
std::unique_ptr<Program> compile(Graph, const Device&, const Capacity&) {
    throw Error(Status::unsupported, "{}", kRemedy);
}

}  // namespace kerf::cuda
