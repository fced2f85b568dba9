// Small floating-point formats and integer rounding, in portable code that .cu files may include.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>

namespace kerf {

template <class T, class U>
constexpr T ceil_div(T value, U divisor) {
    return static_cast<T>((value + divisor - 1) / divisor);
}

template <class T, class U>
constexpr T round_up(T value, U multiple) {
    return static_cast<T>(ceil_div(value, multiple) * multiple);
}

template <class Range>
double total_of(const Range& values) {
    return std::accumulate(values.begin(), values.end(), 0.0);
}

// Files promise no alignment, so every multi-byte read from one goes through this.
template <class T>
T load_unaligned(const void* address) {
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
}

inline uint32_t bits_of(float value) { return load_unaligned<uint32_t>(&value); }
inline float float_from_bits(uint32_t bits) { return load_unaligned<float>(&bits); }

// Of `count` floats of type f32 (`Bits` is int32_t) or bf16 (int16_t). As integers, magnitudes compare like floats, and
// NaN is the largest.
template <class Bits>
[[gnu::always_inline]] inline float largest_magnitude(const void* values, size_t count) {
    constexpr Bits kMask = std::numeric_limits<Bits>::max();
    Bits largest = 0;
    for (size_t i = 0; i < count; ++i) {
        const Bits magnitude = load_unaligned<Bits>(static_cast<const uint8_t*>(values) + i * sizeof(Bits)) & kMask;
        largest = magnitude > largest ? magnitude : largest;
    }
    return float_from_bits(static_cast<uint32_t>(largest) << (32 - 8 * sizeof(Bits)));
}

inline float from_bf16(uint16_t bits) { return float_from_bits(uint32_t{bits} << 16); }

inline uint16_t to_bf16(float value) {
    const uint32_t bits = bits_of(value);
    return static_cast<uint16_t>(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// The f16 conversions select instead of branching, so that loops over them vectorize.
inline float from_f16(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
    const uint32_t subnormal = bits_of(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
    const uint32_t small = magnitude < 0x400 ? ~0U : 0U;
    return float_from_bits((subnormal & small) | (normal & ~small) | (bits & 0x8000U) << 16);
}

// Rounds to nearest even; overflows to infinity.
inline uint16_t to_f16(float value) {
    const uint32_t bits = bits_of(value), magnitude = bits & 0x7fffffff;
    const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Adding 0.5 leaves a sum whose last place is the f16 subnormal step, so the adder does the rounding.
    const uint32_t subnormal = bits_of(float_from_bits(magnitude) + 0.5F) - bits_of(0.5F);
    const uint32_t small = magnitude < 113U << 23 ? ~0U : 0U, large = magnitude >= 143U << 23 ? ~0U : 0U;
    const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    return static_cast<uint16_t>((bits >> 16 & 0x8000) | (subnormal & small) | (special & large) |
                                 (normal & ~(small | large)));
}

constexpr float kE4m3Max = 448;

// E4M3 of the "fn" kind: no infinity, and NaN only at 0x7f and 0xff.
inline float from_e4m3(uint8_t bits) {
    if ((bits & 0x7f) == 0x7f) return NAN;
    return from_f16(static_cast<uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * 256;
}

// Rounds to nearest even; saturates at 448.
inline uint8_t to_e4m3(float value) {
    if (value != value) return 0x7f;
    const float size = std::fabs(value) < kE4m3Max ? std::fabs(value) : kE4m3Max;
    const uint32_t magnitude = bits_of(size);
    const uint32_t code = size < 0x1p-6F ? bits_of(size + 0x1p14F) - bits_of(0x1p14F)
                                         : (magnitude - (120U << 23) + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
    return static_cast<uint8_t>((bits_of(value) >> 24 & 0x80) | code);
}

inline float from_e8m0(uint8_t bits) {
    return bits == 255 ? NAN : float_from_bits(bits == 0 ? 1U << 22 : uint32_t{bits} << 23);
}

}  // namespace kerf
