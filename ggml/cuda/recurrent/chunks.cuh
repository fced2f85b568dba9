// Finding the run of a chunk of tokens (see RunList).
#pragma once

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/recurrent/kernels.h"

namespace kerf::cuda {

__device__ __forceinline__ int first_chunk_of(const RunList& list, int run, int size) {
    return list.runs[run].first_token / size + run;
}

struct Chunk {
    const RunInfo* run;
    int begin;  // within the run; beyond its end if the number is unused

    // By a whole warp.
    __device__ __forceinline__ Chunk(const RunList& list, int number, int size) {
        int before = 0;
        for (int i = lane(); i < list.count; i += 32) before += first_chunk_of(list, i, size) <= number;
        const int index = __reduce_add_sync(kWholeWarp, before) - 1;
        run = list.runs + max(index, 0);
        begin = index < 0 ? run->length : (number - first_chunk_of(list, index, size)) * size;
    }
};

}  // namespace kerf::cuda
