// One warp's software pipeline from global to shared memory, with a panel in each stage. Stages are awaited in the
// order in which they were loaded.
#pragma once

#include "ggml/cuda/device/bulk_copy.cuh"
#include "ggml/cuda/gemv/kernels.h"

namespace kerf::cuda {

// A warp that loads nothing passes `await` with this lap, which a new barrier counts as over.
constexpr int kLapBeforeFirst = 1;

#if __CUDA_ARCH__ >= 900

// The copy engine does the work, in one instruction a panel. Each stage has a barrier that opens when its bytes are in.
class PanelPipeline {
public:
    __device__ __forceinline__ PanelPipeline(uint64_t* barriers, uint8_t* memory, int stage_bytes)
        : barriers_(shared_address(barriers)), memory_(memory), stage_bytes_(stage_bytes) {
        init_barriers<kGemvMaxStages>(barriers_);
    }

    __device__ __forceinline__ const uint8_t* stage(int index) const { return memory_ + index * stage_bytes_; }

    // The whole warp calls this, once all its lanes are done with the stage. `bytes` is a multiple of 16.
    __device__ __forceinline__ void load(int index, const uint8_t* from, uint32_t bytes, uint64_t policy) {
        const uint32_t to = shared_address(stage(index));
        if (!elected()) return;
        arrive_expecting(barrier(index), bytes);
        copy_bulk(to, from, bytes, barrier(index), policy);
    }

    // `lap` is as await_barrier takes it.
    __device__ __forceinline__ void await(int index, int lap) { await_barrier(barrier(index), lap); }

    // Waits for the copies that this thread committed before the first load.
    __device__ __forceinline__ void await_tables() const { await_copies<0>(); }

private:
    __device__ __forceinline__ uint32_t barrier(int index) const { return barriers_ + 8 * index; }

    uint32_t barriers_;
    uint8_t* memory_;
    int stage_bytes_;
};

#else

// The lanes copy, and each load is a group of copies. A warp sleeps on a group, whereas it would have to spin on a
// barrier, in the way of the copies.
class PanelPipeline {
public:
    __device__ __forceinline__ PanelPipeline(uint64_t* /*barriers*/, uint8_t* memory, int stage_bytes)
        : memory_(memory), stage_bytes_(stage_bytes) {}

    __device__ __forceinline__ const uint8_t* stage(int index) const { return memory_ + index * stage_bytes_; }

    __device__ __forceinline__ void load(int index, const uint8_t* from, uint32_t bytes, uint64_t policy) {
        constexpr int kUsualBytes = 2560;
#pragma unroll 1
        for (uint32_t done = 0; done < bytes; done += kUsualBytes) {
            const uint32_t first = done + 16 * lane();
            const uint32_t to = per_lane(shared_address(stage(index)) + first);
#pragma unroll
            for (int at = 0; at < kUsualBytes; at += 512)
                if (first + at < bytes) copy_async(to + at, from + first + at, policy);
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
};

#endif

}  // namespace kerf::cuda
