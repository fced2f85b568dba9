// Launching, and the instructions that several kernels use.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <atomic>

#include "ggml/cuda/rowwise.h"
#include "ggml/cuda/weights/half2.h"

// For a large lambda that refers to registers, which a call would move to local memory.
#define KERF_INLINE_LAMBDA __attribute__((always_inline))

// Launch bounds for a kernel that waits for a round of loads. Unless it is told that one block is enough, ptxas saves
// registers by issuing each load only when the one before has been used, which costs a trip to L2 apiece.
#define KERF_LATENCY_BOUND(threads) __launch_bounds__(threads, 1)

namespace kerf::cuda {

constexpr unsigned kWholeWarp = 0xffffffff;

constexpr int blocks_for(int64_t count, int per_block) { return static_cast<int>((count + per_block - 1) / per_block); }

__device__ __forceinline__ int lane() { return threadIdx.x % 32; }
__device__ __forceinline__ int warp() { return threadIdx.x / 32; }

// For a value that all lanes share. The shuffle tells the compiler so, which moves what follows from it to the uniform
// registers, and spares its branches the handling of divergence.
template <class T>
__device__ __forceinline__ T uniform(T value) {
    return __shfl_sync(kWholeWarp, value, 0);
}

__device__ __forceinline__ Format uniform(const Format& format) {
    struct Words {
        uint32_t word[sizeof(Format) / 4];
    };
    auto words = __builtin_bit_cast(Words, format);
    for (uint32_t& word : words.word) word = uniform(word);
    return __builtin_bit_cast(Format, words);
}

// a / b, in a quarter of the instructions. Exact for 0 <= a < 2^20.
__device__ __forceinline__ int quotient(int a, int b) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(static_cast<float>(b)));
    return __float2int_rz((static_cast<float>(a) + 0.5F) * inverse);
}

// CUDA's failures are left for cudaGetLastError.
template <auto Kernel, class... Args>
void launch(const Stream& stream, dim3 grid, int threads, int shared_bytes, const Args&... args) {
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
    check_shared_memory(stream, shared_bytes);
    if (stream.dry) return;
    static std::atomic<uint64_t> configured;  // a bit for each device
    if (const uint64_t bit = uint64_t{1} << stream.device % 64; !(configured & bit)) {
        cudaFuncAttributes attributes{};
        int limit = 0;
        cudaFuncGetAttributes(&attributes, Kernel);
        cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, stream.device);
        cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             limit - static_cast<int>(attributes.sharedSizeBytes));
        // Kernels can share a multiprocessor only if they divide its L1 and shared memory alike.
        cudaFuncSetAttribute(Kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared);
        configured |= bit;
    }
    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid,          dim3(threads), static_cast<size_t>(shared_bytes),
                                    stream.handle, &overlap,      stream.overlap ? 1U : 0U};
    cudaLaunchKernelEx(&config, Kernel, args...);
}

// Whether a kernel may start before its input is ready. If not, it should ask for its input before all else.
#if __CUDA_ARCH__ >= 900
constexpr bool kMayStartEarly = true;
#else
constexpr bool kMayStartEarly = false;
#endif

// Lets the next kernel start. It then runs until its own await_inputs.
__device__ __forceinline__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every block calls this before it writes anything, or reads what an earlier kernel of the step wrote. Such data is
// never read through __restrict__ or __ldg, which would let the compiler move the load above the wait.
__device__ __forceinline__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// For a block that has no work, before it returns. One block's wait keeps the kernel from ending before the previous
// one does. The others leave at once, so that later kernels find room and start early.
__device__ __forceinline__ void leave_idle() {
    if ((blockIdx.x | blockIdx.y | blockIdx.z) == 0) await_inputs();
}

// For kernels with nothing to do before the wait.
__device__ __forceinline__ void begin_kernel() {
    release_next_kernel();
    await_inputs();
}

// Has the compiler compute a value that nothing uses.
__device__ __forceinline__ void keep(float value) { asm volatile("" ::"f"(value)); }

// A kernel's arguments come from DRAM when they are first read, and those that it reads late would queue behind its
// weights. So each warp reads one cache line of them at the start.
template <class Args>
__device__ __forceinline__ void fetch_arguments(const Args& args) {
    __shared__ volatile int unused[32];
    unused[warp()] = reinterpret_cast<const int*>(&args)[min(16 * warp(), int{sizeof(Args)} / 4 - 1)];
}

// The cache policy of weights, the cache and recurrent state. Without it they would sweep activations and code out of
// L2.
__device__ __forceinline__ uint64_t read_once() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

__device__ __forceinline__ uint64_t read_often() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

template <class T>
__device__ __forceinline__ T load_once(const T* address) {
    uint4 bits;
    asm volatile("ld.global.cg.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(address), "l"(read_once())
                 : "memory");
    return __builtin_bit_cast(T, bits);
}

// These two give zeros if not `present`. They take no branch, so that many are in flight together.
__device__ __forceinline__ float load_if(bool present, const float* from) {
    float value = 0;
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.f32 %0, [%1];}"
                 : "+f"(value)
                 : "l"(from), "r"(uint32_t{present})
                 : "memory");
    return value;
}
__device__ __forceinline__ float4 load_quad_if(bool present, const float* from) {
    float4 quad{};
    asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];}"
                 : "+f"(quad.x), "+f"(quad.y), "+f"(quad.z), "+f"(quad.w)
                 : "l"(from), "r"(uint32_t{present})
                 : "memory");
    return quad;
}

__device__ __forceinline__ void store_if(bool wanted, float* to, float value) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.f32 [%0], %1;}" ::"l"(to), "f"(value),
                 "r"(uint32_t{wanted}));
}

__device__ __forceinline__ void store_once(float4* address, float4 value) {
    asm volatile("st.global.L2::cache_hint.v4.f32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(address), "f"(value.x),
                 "f"(value.y), "f"(value.z), "f"(value.w), "l"(read_once())
                 : "memory");
}

__device__ __forceinline__ void prefetch(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// By the whole block. `values` may be null.
__device__ __forceinline__ void prefetch_floats(const float* values, int count) {
#pragma unroll 1
    for (int i = 16 * threadIdx.x; values && i < count; i += 16 * blockDim.x) prefetch(values + i);
}

// True for one lane of a whole warp.
__device__ __forceinline__ bool elected() {
#if __CUDA_ARCH__ >= 900
    uint32_t chosen;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
    return chosen;
#else
    return lane() == 0;
#endif
}

// By a whole warp, for data that is read once. The address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_range(const uint8_t* first, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    if (elected())
        asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(first), "r"(bytes),
                     "l"(read_once()));
#else
#pragma unroll 1
    for (uint32_t at = 64 * lane(); at < bytes; at += 64 * 32) prefetch(first + at);
#endif
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// At this offset in the block's dynamic shared memory.
template <class T>
__device__ __forceinline__ T* shared_at(int offset) {
    extern __shared__ uint4 shared[];
    return reinterpret_cast<T*>(reinterpret_cast<uint8_t*>(shared) + offset);
}

// ptxas 13.0 to 13.3 emits an illegal instruction for a copy with a cache policy if part of its target is in a uniform
// register. A shuffle leaves an address no such part. In the disassembly the fault reads `LDGSTS [R2+UR4], desc[UR1]`.
__device__ __forceinline__ uint32_t per_lane(uint32_t address) { return __shfl_sync(kWholeWarp, address, lane()); }

// Copies 16 bytes in the background, with a cache policy. `to` is what per_lane gave, plus a constant at most.
__device__ __forceinline__ void copy_async(uint32_t to, const void* from, uint64_t policy) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "l"(policy)
                 : "memory");
}

// These two take no branch.
__device__ __forceinline__ void copy_async_if(bool wanted, uint32_t to, const void* from, uint64_t policy) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;}"
                 :
                 : "r"(to), "l"(from), "l"(policy), "r"(uint32_t{wanted})
                 : "memory");
}
__device__ __forceinline__ void copy_async_if(bool wanted, uint32_t to, const void* from) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}"
                 :
                 : "r"(to), "l"(from), "r"(uint32_t{wanted})
                 : "memory");
}

// 16 bytes from global to shared memory, in the background; zeros if not `present`.
__device__ __forceinline__ void copy_async(void* to, const void* from, bool present = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
}
__device__ __forceinline__ void copy_float_async(float* to, const float* from, bool present) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(present ? 4 : 0)
                 : "memory");
}
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's committed groups but the newest `Pending`.
template <int Pending>
__device__ __forceinline__ void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// c [16, 8] += a [16, 16] b [16, 8]. With g = lane / 4 and t = lane % 4, a lane holds:
//   a0, a1: rows g and g + 8 at k = 2t, 2t + 1;   a2, a3: the same rows at k + 8
//   b0, b1: column g at those two pairs of k;     c: row g at columns 2t, 2t + 1, then row g + 8
__device__ __forceinline__ void mma(float (&c)[4], Half2 a0, Half2 a1, Half2 a2, Half2 a3, Half2 b0, Half2 b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// The same for a [16, 8] and b [8, 8].
__device__ __forceinline__ void mma(float (&c)[4], Half2 a0, Half2 a1, Half2 b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(b));
}

// d = a [16, 32] b [32, 8] + start, of signed bytes. Each word holds four neighbours along k, where mma's holds two.
__device__ __forceinline__ void mma_int8(int (&d)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                                         uint32_t b1, int start) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, "
        "%10};"
        : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "r"(start));
}

// The same for a [16, 16] and b [16, 8].
__device__ __forceinline__ void mma_int8(int (&d)[4], uint32_t a0, uint32_t a1, uint32_t b, int start) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
                 : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
                 : "r"(a0), "r"(a1), "r"(b), "r"(start));
}

// Four 8 x 8 matrices of f16, whose rows the lanes point at.
template <bool Transposed>
__device__ __forceinline__ uint4 load_matrices(const uint4* row) {
    uint4 m;
    if (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(row))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(row))
                     : "memory");
    }
    return m;
}

// From shared memory. The compiler would move a plain load past the next branch, to where it is needed at once.
__device__ __forceinline__ uint4 load_early(const uint4* from) {
    uint4 bits;
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(shared_address(from))
                 : "memory");
    return bits;
}
__device__ __forceinline__ float2 load_early(const float2* from) {
    float2 pair;
    asm volatile("ld.volatile.shared.v2.f32 {%0, %1}, [%2];"
                 : "=f"(pair.x), "=f"(pair.y)
                 : "r"(shared_address(from))
                 : "memory");
    return pair;
}

// The low (0) or high (1) one of a pair.
__device__ __forceinline__ float half_of(Half2 pair, int high) {
    return __half2float(__ushort_as_half(pair >> 16 * high));
}

// One instruction, which flushes subnormal results to zero.
__device__ __forceinline__ float fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// Over each aligned run of `Lanes` lanes.
template <int Lanes = 32>
__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int offset = Lanes / 2; offset > 0; offset /= 2) value += __shfl_xor_sync(kWholeWarp, value, offset);
    return value;
}

template <int Lanes = 32>
__device__ __forceinline__ float warp_max(float value) {
#pragma unroll
    for (int offset = Lanes / 2; offset > 0; offset /= 2)
        value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, offset));
    return value;
}

// The sum over this lane and those before it, for the first `Lanes` lanes.
template <int Lanes = 32, class T>
__device__ __forceinline__ T sum_through_lane(T value) {
#pragma unroll
    for (int offset = 1; offset < Lanes; offset *= 2)
        if (const T other = __shfl_up_sync(kWholeWarp, value, offset); lane() >= offset) value += other;
    return value;
}

// Combines a value from each warp, for every thread of the block. `combine` is a warp_sum or the like, and ignores
// `none`.
template <class T, class Combine>
__device__ __forceinline__ T across_block(T value, T none, Combine combine) {
    __shared__ T by_warp[32];
    value = combine(value);
    __syncthreads();
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return combine(threadIdx.x % 32 < blockDim.x / 32 ? by_warp[threadIdx.x % 32] : none);
}

__device__ __forceinline__ float block_sum(float value) {
    return across_block(value, 0.0F, [](float v) { return warp_sum(v); });
}

// The power of two that brings `largest` into [2^14, 2^15), where f16 is safe and precise, and its inverse.
struct RangeScale {
    float up, down;
    __device__ __forceinline__ explicit RangeScale(float largest) {
        const uint32_t exponent = min(max(__float_as_uint(largest) >> 23, 30U), 254U);
        up = __uint_as_float((268 - exponent) << 23);
        down = __uint_as_float((exponent - 14) << 23);
    }
};

// values[i] = gating(gates[i], values[i]), with one branch for all. GeGLU never comes here (with_simple_prologue).
template <int N>
__device__ __forceinline__ void apply_gating(const Gating& gating, const float (&gates)[N], float (&values)[N]) {
    const auto apply = [&](Gating::Kind kind) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = Gating{kind, gating.limit}(gates[i], values[i]);
    };
    if (gating.kind == Gating::swiglu) return apply(Gating::swiglu);
    gating.kind == Gating::glu ? apply(Gating::glu) : apply(Gating::clamped_swiglu);
}

template <int N>
__device__ __forceinline__ void apply_any_gating(const Gating& gating, const float (&gates)[N], float (&values)[N]) {
    if (gating.kind != Gating::geglu) return apply_gating(gating, gates, values);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = Gating{Gating::geglu}(gates[i], values[i]);
}

// Under op::Rope, element i of a head becomes itself times rotation(i).x, plus element rope_partner(i) times .y.
__device__ __forceinline__ int rope_partner(const RotaryView& rotary, int i) {
    return i < rotary.pairs ? i + rotary.pairs : i < 2 * rotary.pairs ? i - rotary.pairs : i;
}
__device__ __forceinline__ float2 rotation(const RotaryView& rotary, int i, const TokenInfo& token) {
    if (i >= 2 * rotary.pairs) return {1, 0};
    // Whole turns are removed in f64; in f32 nothing would be left of the angle at long positions.
    const int pair = i < rotary.pairs ? i : i - rotary.pairs;
    const int axis = pair < kAxisPairs ? rotary.axes[pair / 16] >> pair % 16 * 2 & 3 : 0;
    const int position = axis == 0 ? token.place[0] : axis == 1 ? token.place[1] : token.place[2];
    const double frequency = rotary.frequencies[pair];
    const double turns = position * frequency * 0.15915494309189535;
    float sin, cos;
    sincospif(2 * static_cast<float>(turns - rint(turns)), &sin, &cos);
    return {cos * rotary.magnitude, (i < rotary.pairs ? -sin : sin) * rotary.magnitude};
}

}  // namespace kerf::cuda
