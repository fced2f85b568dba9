#include "ggml/cuda/device/api.h"

#include <algorithm>

#include "base/error.h"

namespace kerf::cuda {

void check(cudaError_t result, std::string_view doing) {
    if (result == cudaSuccess) return;
    int device = 0;
    cudaGetDevice(&device);
    cudaGetLastError();  // or the next launch would be blamed for it
    throw Error(result == cudaErrorMemoryAllocation ? Status::out_of_memory : Status::device,
                "cuda:{} failed while {}: {}", device, doing, cudaGetErrorString(result));
}

DeviceScope::DeviceScope(int device) {
    check(cudaGetDevice(&previous_), "starting");
    check(cudaSetDevice(device), "starting");
    if (previous_ == device) previous_ = -1;
}

DeviceScope::~DeviceScope() {
    if (previous_ >= 0) cudaSetDevice(previous_);
}

DeviceMemory allocate(uint64_t bytes, std::string_view purpose) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, std::max<uint64_t>(bytes, 1)), text("allocating {} for {}", bytes_text(bytes), purpose));
    return DeviceMemory(static_cast<uint8_t*>(memory));
}

PinnedMemory allocate_pinned(uint64_t bytes) {
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, std::max<uint64_t>(bytes, 1), cudaHostAllocPortable | cudaHostAllocMapped),
          text("pinning {} of host memory", bytes_text(bytes)));
    return PinnedMemory(static_cast<uint8_t*>(memory));
}

OwnedStream create_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return OwnedStream(stream);
}

OwnedEvent create_event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    return OwnedEvent(event);
}

void copy_now(void* to, const void* from, size_t bytes, cudaStream_t stream) {
    if (bytes) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
    check(cudaStreamSynchronize(stream), "computing");
}

}  // namespace kerf::cuda
