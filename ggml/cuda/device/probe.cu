// Kernels that do nothing but read, or nothing but multiply. Each ends in a store that never happens, which keeps the
// compiler from dropping the work.
#include <type_traits>

#include "ggml/cuda/device/primitives.cuh"
#include "ggml/cuda/device/probe.h"

namespace kerf::cuda {
namespace {

constexpr int kThreads = 512, kRounds = 2048, kChains = 8;

__global__ void __launch_bounds__(kThreads) read_probe(uint4* zeros, int64_t count) {
    uint32_t any = 0;
#pragma unroll 8
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
        const uint4 words = __ldcg(zeros + i);
        any |= words.x | words.y | words.z | words.w;
    }
    if (any) zeros->x = any;
}

template <class Sum>
__global__ void __launch_bounds__(kThreads) mma_probe(uint32_t zero, Sum* sink) {
    Sum sums[kChains][4] = {};
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
#pragma unroll
        for (int chain = 0; chain < kChains; ++chain) {
            if constexpr (std::is_same_v<Sum, int>)
                mma_int8(sums[chain], zero, zero, zero, zero, zero, chain, sums[chain][0]);
            else
                mma(sums[chain], zero, zero, zero, zero, zero, chain);
        }
    }
#pragma unroll
    for (const auto& chain : sums)
        if (chain[0] != 0) *sink = chain[0];
}

}  // namespace

cudaError_t find_kernel_architecture(int& architecture) {
    cudaFuncAttributes attributes{};
    const cudaError_t result = cudaFuncGetAttributes(&attributes, read_probe);
    architecture = attributes.ptxVersion;
    return result;
}

void launch_read_probe(const Stream& stream, int multiprocessors, void* zeros, uint64_t bytes) {
    launch<read_probe>(stream, 2 * multiprocessors, kThreads, 0, static_cast<uint4*>(zeros),
                       static_cast<int64_t>(bytes / sizeof(uint4)));
}

double launch_mma_probe(const Stream& stream, int multiprocessors, bool int8, void* sink) {
    int8 ? launch<mma_probe<int>>(stream, multiprocessors, kThreads, 0, 0U, static_cast<int*>(sink))
         : launch<mma_probe<float>>(stream, multiprocessors, kThreads, 0, 0U, static_cast<float*>(sink));
    return 16.0 * 8 * (int8 ? 32 : 16) * kChains * kRounds * (kThreads / 32) * multiprocessors;
}

}  // namespace kerf::cuda
