// One warp's queue of copies from global to shared memory. Each stage has a barrier that opens when its bytes are in.
//
// From sm_90 on the copy engine does the work, in one instruction a panel.
#pragma once

#include "ggml/cuda/primitives.cuh"

// Before CUDA 12.8 only the cluster's form exists. On sm_120, which needs 12.8, that form is a call into the driver.
#if CUDART_VERSION >= 12080
#define KERF_OWN_SHARED "shared::cta"
#else
#define KERF_OWN_SHARED "shared::cluster"
#endif

namespace kerf::cuda {

class Ring {
public:
    __device__ __forceinline__ Ring(uint64_t* barriers, uint8_t* memory, int stage_bytes, bool read_again)
        : barriers_(shared_address(barriers)),
          memory_(memory),
          stage_bytes_(stage_bytes),
          policy_(read_again ? read_often() : read_once()) {
        if (elected()) {
#pragma unroll
            for (int stage = 0; stage < kMatvecMaxStages; ++stage)
                asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier(stage)), "n"(kArrivals) : "memory");
        }
        publish_to_copy_engine();
        __syncwarp();
    }

    // Orders this thread's writes to shared memory before later copies into it.
    static __device__ __forceinline__ void publish_to_copy_engine() {
#if __CUDA_ARCH__ >= 900
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }

    __device__ __forceinline__ const uint8_t* stage(int index) const { return memory_ + index * stage_bytes_; }

    // The whole warp calls this, once all its lanes are done with the stage. `bytes` is a multiple of 16.
    __device__ __forceinline__ void load(int index, const uint8_t* from, uint32_t bytes) const {
        const uint32_t to = shared_address(stage(index));
#if __CUDA_ARCH__ >= 900
        if (!elected()) return;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier(index)), "r"(bytes) : "memory");
        asm volatile("cp.async.bulk." KERF_OWN_SHARED
                     ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to),
                     "l"(from), "r"(bytes), "r"(barrier(index)), "l"(policy_)
                     : "memory");
#else
        // No cache policy here: with one, ptxas 13.0 to 13.3 emits illegal instructions.
        const auto copy = [&](uint32_t at) {
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + at), "l"(from + at) : "memory");
        };
        constexpr int kUsualBytes = 2560;
#pragma unroll
        for (int at = 0; at < kUsualBytes; at += 512)
            if (at + 16 * lane() < bytes) copy(at + 16 * lane());
#pragma unroll 1
        for (int at = kUsualBytes + 16 * lane(); at < bytes; at += 512) copy(at);
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier(index)) : "memory");
#endif
    }

    // `lap` is 0 for a stage's first load, 1 for its second, 0 for its third.
    __device__ __forceinline__ void await(int index, int lap) const {
#if __CUDA_ARCH__ >= 900
#define KERF_WAIT "try_wait"
#else
#define KERF_WAIT "test_wait"
#endif
        for (uint32_t open = 0; !open;)
            asm volatile("{.reg .pred p; mbarrier." KERF_WAIT ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                         : "=r"(open)
                         : "r"(barrier(index)), "r"(lap)
                         : "memory");
#undef KERF_WAIT
    }

private:
#if __CUDA_ARCH__ >= 900
    static constexpr int kArrivals = 1;
#else
    static constexpr int kArrivals = 32;
#endif

    __device__ __forceinline__ uint32_t barrier(int index) const { return barriers_ + 8 * index; }

    uint32_t barriers_;
    uint8_t* memory_;
    int stage_bytes_;
    [[maybe_unused]] uint64_t policy_;
};

}  // namespace kerf::cuda
