#include "ggml/cuda/device/api.h"

#include <algorithm>

#include "base/error.h"
#include "ggml/cuda/device/driver.h"

namespace kerf::cuda {
namespace {

[[noreturn]] void fail(int device, cudaError_t result, std::string_view doing) {
    cudaGetLastError();  // or the next launch would be blamed for it
    throw Error(result == cudaErrorMemoryAllocation ? Status::out_of_memory : Status::device,
                "cuda:{} failed while {}: {}", device, doing, cudaGetErrorString(result));
}

cudaError_t pin(void** memory, uint64_t bytes) {
    return cudaHostAlloc(memory, std::max<uint64_t>(bytes, 1), cudaHostAllocPortable | cudaHostAllocMapped);
}

}  // namespace

void check(cudaError_t result, std::string_view doing) {
    if (result != cudaSuccess) fail(current_device(), result, doing);
}

int current_device() {
    int device = 0;
    cudaGetDevice(&device);
    return device;
}

DeviceScope::DeviceScope(int device) {
    if (const cudaError_t result = enter(device); result != cudaSuccess) fail(device, result, "starting");
}

// A resource exists, so the driver has been loaded.
DeviceScope::DeviceScope(int device, std::nothrow_t /*unused*/) noexcept {
    if (enter(device) != cudaSuccess) cudaGetLastError();
}

cudaError_t DeviceScope::enter(int device) {
    driver().get_context(&previous_);
    const cudaError_t result = cudaSetDevice(device);
    if (result != cudaSuccess) driver().set_context(previous_);
    return result;
}

DeviceScope::~DeviceScope() { driver().set_context(previous_); }

DeviceMemory allocate(uint64_t bytes, std::string_view purpose) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, std::max<uint64_t>(bytes, 1)), text("allocating {} for {}", bytes_text(bytes), purpose));
    return own<DeviceMemory>(static_cast<uint8_t*>(memory));
}

PinnedMemory allocate_pinned(uint64_t bytes) {
    void* memory = nullptr;
    check(pin(&memory, bytes), text("pinning {} of host memory", bytes_text(bytes)));
    return own<PinnedMemory>(static_cast<uint8_t*>(memory));
}

PinnedMemory try_to_pin(uint64_t bytes) {
    void* memory = nullptr;
    if (pin(&memory, bytes) == cudaSuccess) return own<PinnedMemory>(static_cast<uint8_t*>(memory));
    cudaGetLastError();
    return nullptr;
}

OwnedStream create_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return own<OwnedStream>(stream);
}

OwnedEvent create_event(unsigned flags) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "creating an event");
    return own<OwnedEvent>(event);
}

void run_out(const OwnedStream& stream) noexcept {
    if (!stream) return;
    const DeviceScope scope(stream.get_deleter().device, std::nothrow);
    cudaStreamSynchronize(stream.get());
}

void copy_now(void* to, const void* from, size_t bytes, cudaStream_t stream) {
    if (bytes) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
    check(cudaStreamSynchronize(stream), "computing");
}

}  // namespace kerf::cuda
