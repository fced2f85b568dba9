// The CUDA runtime's resources as owning types, and its failures as Errors.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <new>
#include <string_view>

struct CUctx_st;

namespace kerf::cuda {

// `doing` completes "cuda:0 failed while ...".
void check(cudaError_t result, std::string_view doing);

// Makes a device current on this thread, and puts back the context that the thread had, which may be none. Putting back
// a device instead would open cuda:0 on every new thread, whether or not the model is there.
class DeviceScope {
public:
    explicit DeviceScope(int device);
    DeviceScope(int device, std::nothrow_t) noexcept;  // for cleaning up, perhaps after the card is lost
    DeviceScope(const DeviceScope&) = delete;
    DeviceScope& operator=(const DeviceScope&) = delete;
    ~DeviceScope();

private:
    cudaError_t enter(int device);

    CUctx_st* previous_ = nullptr;
};

int current_device();

// Releases a resource with the device current that it was made on, for the same reason.
template <auto Release>
struct Releaser {
    int device = 0;

    template <class T>
    void operator()(T* handle) const {
        const DeviceScope scope(device, std::nothrow);
        Release(handle);
    }
};

using DeviceMemory = std::unique_ptr<uint8_t, Releaser<cudaFree>>;
using PinnedMemory = std::unique_ptr<uint8_t, Releaser<cudaFreeHost>>;
using OwnedStream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using OwnedEvent = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;
using OwnedGraph = std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>>;
using Executable = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;

// Of a resource that has just been made on the current device.
template <class Owner>
Owner own(typename Owner::pointer handle) {
    return Owner(handle, {current_device()});
}

// On the current device.
DeviceMemory allocate(uint64_t bytes, std::string_view purpose);
OwnedStream create_stream();
OwnedEvent create_event(unsigned flags = cudaEventDisableTiming);

// The kernels and copy engines of every card reach it, at the host's own address.
PinnedMemory allocate_pinned(uint64_t bytes);

// Null if the system pins no more. WSL2 may stop at less than a gigabyte.
PinnedMemory try_to_pin(uint64_t bytes);

// Waits for what is left in a stream, which may be null or have failed. For destructors.
void run_out(const OwnedStream& stream) noexcept;

// In stream order, and complete on return.
void copy_now(void* to, const void* from, size_t bytes, cudaStream_t stream);

}  // namespace kerf::cuda
