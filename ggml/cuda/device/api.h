// The CUDA runtime's resources as owning types, and its failures as Errors.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <string_view>

namespace kerf::cuda {

// `doing` completes "cuda:0 failed while ...".
void check(cudaError_t result, std::string_view doing);

// Makes a device current on this thread, and puts back whichever the host program had.
class DeviceScope {
public:
    explicit DeviceScope(int device);
    DeviceScope(const DeviceScope&) = delete;
    DeviceScope& operator=(const DeviceScope&) = delete;
    ~DeviceScope();

private:
    int previous_ = 0;
};

template <auto Release>
struct Releaser {
    template <class T>
    void operator()(T* handle) const {
        Release(handle);
    }
};

using DeviceMemory = std::unique_ptr<uint8_t, Releaser<cudaFree>>;
using PinnedMemory = std::unique_ptr<uint8_t, Releaser<cudaFreeHost>>;
using OwnedStream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using OwnedEvent = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;
using OwnedGraph = std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>>;
using Executable = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;

// On the current device.
DeviceMemory allocate(uint64_t bytes, std::string_view purpose);
OwnedStream create_stream();
OwnedEvent create_event();

// The kernels and copy engines of every card reach it, at the host's own address.
PinnedMemory allocate_pinned(uint64_t bytes);

// In stream order, and complete on return.
void copy_now(void* to, const void* from, size_t bytes, cudaStream_t stream);

}  // namespace kerf::cuda
