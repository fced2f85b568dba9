// Waiting, inside a kernel, for another card.
//
// Such a kernel has few blocks, and releases the next kernel only when its wait is over. Otherwise it, or the kernels
// queued behind it, could hold the multiprocessors that a rank on the same card needs in order to answer.
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/link/kernels.h"

namespace kerf::cuda {

// Volatile accesses are relaxed ones at system scope: they pass every cache, and an aligned word is never torn.
template <class T>
__device__ __forceinline__ T load_fresh(const T* address) {
    return *static_cast<const volatile T*>(address);
}

template <class T>
__device__ __forceinline__ void store_through(T* address, T value) {
    *static_cast<volatile T*>(address) = value;
}

__device__ __forceinline__ int64_t nanoseconds() {
    int64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

class Patience {
public:
    __device__ __forceinline__ explicit Patience(const WaitLimit& limit) : limit_(limit) {}

    // Whether to poll again. The flag lies across the bus, so a short wait never reads it.
    __device__ __forceinline__ bool lasts() {
        if (++polls_ % kPollsBetweenChecks != 0) return true;
        if (load_fresh(limit_.interrupted)) return false;
        const int64_t now = nanoseconds();
        if (since_ == 0) since_ = now;
        if (now - since_ < limit_.seconds * int64_t{1'000'000'000}) return true;
        store_through(limit_.interrupted, kTimedOut);
        return false;
    }

private:
    static constexpr uint32_t kPollsBetweenChecks = 64;

    const WaitLimit limit_;
    uint32_t polls_ = 0;
    int64_t since_ = 0;
};

// By the whole block. Whoever sees `number` in the flag also sees all that the block has written.
__device__ __forceinline__ void raise_flag(uint32_t* flag, uint32_t number) {
    __syncthreads();
    if (threadIdx.x != 0) return;
    __threadfence_system();
    store_through(flag, number);
}

// By the whole block, which may then read what was written before the flag, with load_fresh.
__device__ __forceinline__ void await_flag(const uint32_t* flag, uint32_t number, const WaitLimit& limit) {
    constexpr int kNapNanoseconds = 3000;  // the data takes ten times as long to cross the bus
    if (threadIdx.x == 0) {
        for (Patience patience(limit); load_fresh(flag) != number && patience.lasts();) __nanosleep(kNapNanoseconds);
        __threadfence_system();
    }
    __syncthreads();
}

__device__ __forceinline__ float4 load_fresh(const float4* address) {
    float4 quad;
    asm volatile("ld.volatile.global.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(quad.x), "=f"(quad.y), "=f"(quad.z), "=f"(quad.w)
                 : "l"(address)
                 : "memory");
    return quad;
}

// Calls use(i, the four floats from i on) for each fourth i < count, across the grid, with several reads on their way
// at a time. `from` is aligned and padded to 16 bytes. Every kernel with as many blocks and threads gives a block the
// same elements.
template <class Use>
__device__ __forceinline__ void for_each_quad(const float* from, int count, Use use) {
    constexpr int kAtOnce = 4;
    const int stride = 4 * gridDim.x * blockDim.x;
    for (int first = 4 * (blockIdx.x * blockDim.x + threadIdx.x); first < count; first += kAtOnce * stride) {
        float4 quads[kAtOnce];
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j)
            if (const int i = first + j * stride; i < count)
                quads[j] = load_fresh(reinterpret_cast<const float4*>(from + i));
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j)
            if (const int i = first + j * stride; i < count) use(i, quads[j]);
    }
}

// The same for use(i, from[i]).
template <class Use>
__device__ __forceinline__ void for_each_float(const float* from, int count, Use use) {
    for_each_quad(from, count, [&](int first, const float4& quad) {
        const float values[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (first + i < count) use(first + i, values[i]);
    });
}

}  // namespace kerf::cuda
