// The one place that knows every backend.
#include "base/error.h"
#include "base/os/machine.h"
#include "ggml/cpu/backend.h"
#include "ggml/cuda/backend.h"
#include "ggml/exec/program.h"
#include "ggml/graph/fusion.h"
#include "ggml/scalar/backend.h"

namespace kerf {

std::string names_of(const std::vector<Device>& devices) {
    std::string names;
    for (const Device& device : devices) names += (names.empty() ? "" : ",") + device.name();
    return names;
}

Device cpu_device(int threads) {
    Device device = scalar_device(threads);
    device.kind = Device::cpu;
    device.instruction_set = environment("KERF_CPU_KERNELS").value_or(cpu::instruction_sets().front());
    return device;
}

Device scalar_device(int threads) {
    Device device{Device::scalar};
    device.model = cpu_name();
    device.total_bytes = device.free_bytes = available_host_memory();
    device.threads = threads > 0 ? threads : usable_cores();
    return device;
}

std::vector<Device> cuda_devices(const std::string& list) { return cuda::devices(list); }

std::unique_ptr<Program> compile(const Graph& graph, const Device& device, const Capacity& capacity) {
    if (device.kind == Device::scalar) return scalar::compile(graph, device, capacity);

    if (device.kind == Device::cpu) return cpu::compile(fuse(graph), device, capacity);

    return cuda::compile(fuse(graph), device, capacity);
}

}  // namespace kerf
