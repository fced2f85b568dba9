// The few instructions that decoding uses, on pairs of f16 in a word. The host emulates them, to test the dequantizers.
#pragma once

#include "ggml/graph/gating.h"

#ifdef __CUDACC__
#define KERF_INLINE __device__ __forceinline__
#define KERF_UNROLL _Pragma("unroll")
#else
#include "base/numeric.h"
#define KERF_INLINE inline
#define KERF_UNROLL
#endif

namespace kerf::cuda {

using Half2 = uint32_t;

constexpr Half2 both_halves(uint32_t bits) { return bits * 0x10001; }

#ifdef __CUDACC__

// Each nibble of `selector` picks one of the eight bytes of (a, b); with its top bit set, that byte's sign.
KERF_INLINE uint32_t permute(uint32_t a, uint32_t b, uint32_t selector) {
    uint32_t result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(selector));
    return result;
}

// The bits of `a` under the mask, and those of `b` elsewhere.
KERF_INLINE uint32_t select_bits(uint32_t mask, uint32_t a, uint32_t b) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xe2;" : "=r"(result) : "r"(a), "r"(mask), "r"(b));
    return result;
}

// (bits & mask) ^ flipped, in one instruction.
KERF_INLINE uint32_t flip_masked(uint32_t bits, uint32_t mask, uint32_t flipped) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(bits), "r"(mask), "r"(flipped));
    return result;
}

KERF_INLINE Half2 fma2(Half2 a, Half2 b, Half2 c) {
    Half2 result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

KERF_INLINE Half2 pack2(float low, float high) {
    Half2 result;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
    return result;
}

// Written as a move, which the assembler folds into the instruction that uses it.
KERF_INLINE Half2 broadcast(Half2 pair, int high) {
    Half2 result;
    if (high) {
        asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h};}" : "=r"(result) : "r"(pair));
    } else {
        asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l};}" : "=r"(result) : "r"(pair));
    }
    return result;
}

template <class T>
KERF_INLINE T load_at(const uint8_t* base, int index) {
    return reinterpret_cast<const T*>(base)[index];
}

#else

inline uint32_t permute(uint32_t a, uint32_t b, uint32_t selector) {
    uint32_t result = 0;
    for (int i = 0; i < 4; ++i, selector >>= 4) {
        const uint32_t byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
        result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

inline uint32_t select_bits(uint32_t mask, uint32_t a, uint32_t b) { return (a & mask) | (b & ~mask); }

inline uint32_t flip_masked(uint32_t bits, uint32_t mask, uint32_t flipped) { return (bits & mask) ^ flipped; }

inline Half2 pack2(float low, float high) { return to_f16(low) | uint32_t{to_f16(high)} << 16; }

inline Half2 fma2(Half2 a, Half2 b, Half2 c) {
    const auto half = [&](int shift) {
        return std::fma(from_f16(a >> shift), from_f16(b >> shift), from_f16(c >> shift));
    };
    return pack2(half(0), half(16));
}

inline Half2 broadcast(Half2 pair, int high) { return both_halves(high ? pair >> 16 : pair & 0xffff); }

template <class T>
T load_at(const uint8_t* base, int index) {
    return load_unaligned<T>(base + index * static_cast<int>(sizeof(T)));
}

#endif

KERF_INLINE Half2 mul2(Half2 a, Half2 b) { return fma2(a, b, both_halves(0x8000)); }
KERF_INLINE Half2 add2(Half2 a, Half2 b) { return fma2(a, both_halves(0x3c00), b); }

// Bytes `low` and `high` of a word, read as E4M3 and divided by 256. It needs no FP8 hardware.
KERF_INLINE Half2 e4m3_pair(uint32_t word, uint32_t low, uint32_t high) {
    return permute(word, 0, 0x8080 + 0x11 * low + 0x1100 * high) << 7 & both_halves(0xbf80);
}

}  // namespace kerf::cuda
