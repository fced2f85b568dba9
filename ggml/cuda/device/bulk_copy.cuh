// The copy engine of sm_90 and later, which brings a range of bytes to shared memory in one instruction. A barrier in
// shared memory opens once it has had one arrival, and all the bytes that it was told to expect.
#pragma once

#include "ggml/cuda/device/primitives.cuh"

#if __CUDA_ARCH__ >= 900

// Before CUDA 12.8 only the cluster's form exists. On sm_120, which needs 12.8, that form is a call into the driver.
#if CUDART_VERSION >= 12080
#define KERF_OWN_SHARED "shared::cta"
#else
#define KERF_OWN_SHARED "shared::cluster"
#endif

namespace kerf::cuda {

// By a whole warp.
template <int Count>
__device__ __forceinline__ void init_barriers(uint32_t first) {
    if (elected()) {
#pragma unroll
        for (int i = 0; i < Count; ++i)
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(first + 8 * i) : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // so that the copy engine sees them
    __syncwarp();
}

__device__ __forceinline__ void arrive_expecting(uint32_t barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// By one lane. The addresses and the size are multiples of 16.
__device__ __forceinline__ void copy_bulk(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier,
                                          uint64_t policy) {
    asm volatile("cp.async.bulk." KERF_OWN_SHARED
                 ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
                 : "memory");
}

// `lap` is 0 for a barrier's first use, 1 for its second, 0 for its third.
__device__ __forceinline__ void await_barrier(uint32_t barrier, int lap) {
    for (uint32_t open = 0; !open;)
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                     : "=r"(open)
                     : "r"(barrier), "r"(lap)
                     : "memory");
}

}  // namespace kerf::cuda

#endif
