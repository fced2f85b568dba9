// One warp's software pipeline from global to shared memory, with a panel in each stage. Stages are awaited in the
// order in which they were loaded.
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {

#if __CUDA_ARCH__ >= 900

// Before CUDA 12.8 only the cluster's form exists. On sm_120, which needs 12.8, that form is a call into the driver.
#if CUDART_VERSION >= 12080
#define KERF_OWN_SHARED "shared::cta"
#else
#define KERF_OWN_SHARED "shared::cluster"
#endif

// The copy engine does the work, in one instruction a panel. Each stage has a barrier that opens when its bytes are in.
class PanelPipeline {
public:
    // `read_again` says that other blocks may want the same bytes.
    __device__ __forceinline__ PanelPipeline(uint64_t* barriers, uint8_t* memory, int stage_bytes, bool read_again)
        : barriers_(shared_address(barriers)),
          memory_(memory),
          stage_bytes_(stage_bytes),
          policy_(read_again ? read_often() : read_once()) {
        if (elected()) {
#pragma unroll
            for (int stage = 0; stage < kGemvMaxStages; ++stage)
                asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier(stage)) : "memory");
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // so that the copy engine sees them
        __syncwarp();
    }

    __device__ __forceinline__ const uint8_t* stage(int index) const { return memory_ + index * stage_bytes_; }

    // The whole warp calls this, once all its lanes are done with the stage. `bytes` is a multiple of 16.
    __device__ __forceinline__ void load(int index, const uint8_t* from, uint32_t bytes) {
        const uint32_t to = shared_address(stage(index));
        if (!elected()) return;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier(index)), "r"(bytes) : "memory");
        asm volatile("cp.async.bulk." KERF_OWN_SHARED
                     ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to),
                     "l"(from), "r"(bytes), "r"(barrier(index)), "l"(policy_)
                     : "memory");
    }

    // `lap` is 0 for a stage's first load, 1 for its second, 0 for its third.
    __device__ __forceinline__ void await(int index, int lap) {
        for (uint32_t open = 0; !open;)
            asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                         : "=r"(open)
                         : "r"(barrier(index)), "r"(lap)
                         : "memory");
    }

    // Waits for the copies that this thread committed before the first load.
    __device__ __forceinline__ void await_tables() const { await_copies<0>(); }

private:
    __device__ __forceinline__ uint32_t barrier(int index) const { return barriers_ + 8 * index; }

    uint32_t barriers_;
    uint8_t* memory_;
    int stage_bytes_;
    uint64_t policy_;
};

#else

// The lanes copy, and each load is a group of copies. A warp sleeps on a group, whereas it would have to spin on a
// barrier, in the way of the copies.
class PanelPipeline {
public:
    __device__ __forceinline__ PanelPipeline(uint64_t* /*barriers*/, uint8_t* memory, int stage_bytes, bool read_again)
        : memory_(memory), stage_bytes_(stage_bytes), policy_(read_again ? read_often() : read_once()) {}

    __device__ __forceinline__ const uint8_t* stage(int index) const { return memory_ + index * stage_bytes_; }

    __device__ __forceinline__ void load(int index, const uint8_t* from, uint32_t bytes) {
        constexpr int kUsualBytes = 2560;
#pragma unroll 1
        for (uint32_t done = 0; done < bytes; done += kUsualBytes) {
            const uint32_t first = done + 16 * lane();
            const uint32_t to = per_lane(shared_address(stage(index)) + first);
#pragma unroll
            for (int at = 0; at < kUsualBytes; at += 512)
                if (first + at < bytes) copy_async(to + at, from + first + at, policy_);
        }
        commit_copies();
        ++pending_;
    }

    __device__ __forceinline__ void await(int /*index*/, int /*lap*/) {
        --pending_;
        await_all_but_pending();
        __syncwarp();
    }

    __device__ __forceinline__ void await_tables() const { await_all_but_pending(); }

private:
    __device__ __forceinline__ void await_all_but_pending() const {
        static_assert(kGemvMaxStages == 4);
        await_copies<3>();
        if (pending_ < 3) await_copies<2>();
        if (pending_ < 2) await_copies<1>();
        if (pending_ < 1) await_copies<0>();
    }

    uint8_t* memory_;
    int stage_bytes_, pending_ = 0;
    uint64_t policy_;
};

#endif

}  // namespace kerf::cuda
