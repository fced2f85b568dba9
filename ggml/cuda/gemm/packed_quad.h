// The form in which a GEMM leaves the experts' results for the kernel that adds them up. They are the largest array of
// a long step, so they take 16 bits a value, in the order of the GEMM's registers. It needs no CUDA, so it is tested
// on the host.
#pragma once

#include <algorithm>
#include <cmath>

#include "ggml/cuda/gemm/tiling.h"

namespace kerf::cuda {

// Four integers of 14 bits that share an exponent. Each word has two of them, and then four bits of the exponent.
// Of each kWarpRows results, quad g has numbers g, g + 8, g + 16 and g + 24.
class alignas(8) PackedQuad {
public:
    static KERF_HOST_DEVICE int count_for(int results) { return (results + kWarpRows - 1) / kWarpRows * kWarpRows / 4; }

    PackedQuad() = default;

    KERF_HOST_DEVICE explicit PackedQuad(const float (&values)[4]) {
        uint32_t largest = 0;
        for (const float value : values) largest = std::max(largest, bits_of(value) & 0x7fffffff);
        // Leaves room for the largest to round up.
        const uint32_t exponent = std::min(std::max((largest + 0x800) >> 23, uint32_t{kShift}), uint32_t{kBroken});
        const float to_code = float_of((254 + kShift - exponent) << 23);
        uint32_t codes[4];
        for (int i = 0; i < 4; ++i) codes[i] = bits_of(fmaf(values[i], to_code, kZero)) & kCodeMask;
        words_[0] = codes[0] | codes[1] << kBits | exponent << 28;
        words_[1] = codes[2] | codes[3] << kBits | exponent >> 4 << 28;
    }

    // sums += weight * the values, which are all NaN if one of them was not finite.
    KERF_HOST_DEVICE void add_to(float (&sums)[4], float weight) const {
        const uint32_t exponent = words_[0] >> 28 | words_[1] >> 28 << 4;
        const float scale = exponent == kBroken ? NAN : weight * float_of((exponent - kShift) << 23);
        for (int i = 0; i < 4; ++i)
            sums[i] += scale * (float_of((words_[i / 2] >> i % 2 * kBits & kCodeMask) | bits_of(0x1p23F)) - kZero);
    }

private:
    static constexpr uint32_t kBits = 14, kCodeMask = (1 << kBits) - 1, kShift = kBits - 2, kBroken = 255;

    // Adding this rounds to an integer, and leaves its code in the low bits. That spares the slow conversions.
    static constexpr float kZero = 0x1p23F + (1 << (kBits - 1));

    static KERF_HOST_DEVICE uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
    static KERF_HOST_DEVICE float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

    uint32_t words_[2];
};

}  // namespace kerf::cuda
