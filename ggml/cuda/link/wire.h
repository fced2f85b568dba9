// The forms in which the parts of a sum cross the link between cards: integers that share an exponent. They take 16
// bits a value, as bf16 would, and keep 14 or 15 bits of a group's largest value where that keeps 8. Decoding is exact,
// so all ranks add the same numbers. It needs no CUDA, so it is tested on the host.
#pragma once

#include <cmath>
#include <cstdint>

#include "ggml/graph/gating.h"

namespace kerf::cuda {

// Values are code * 2^(exponent - 125 - Bits). The exponent 255 stands for a group with a NaN or an infinity.
template <int Count, int Bits>
struct SharedExponent {
    static constexpr int kValues = Count;
    static constexpr uint32_t kCodeMask = (1U << Bits) - 1;

    int codes[Count];
    uint32_t exponent;

    KERF_HOST_DEVICE static SharedExponent of(const float (&values)[Count]) {
        SharedExponent group{.exponent = Bits - 1};  // below this the scale would be subnormal
        for (const float value : values)
            if (const uint32_t own = __builtin_bit_cast(uint32_t, value) >> 23 & 255; own > group.exponent)
                group.exponent = own;
        constexpr float kLargest = (1 << (Bits - 1)) - 1;
        const float to_code = power_of_two(252 + Bits - group.exponent);
        for (int i = 0; i < Count; ++i)
            group.codes[i] = static_cast<int>(rintf(fmaxf(fminf(values[i] * to_code, kLargest), -kLargest)));
        return group;
    }

    KERF_HOST_DEVICE float operator[](int i) const {
        return exponent == 255 ? NAN : static_cast<float>(codes[i]) * power_of_two(exponent + 2 - Bits);
    }

    // Codes [first, first + count) in the low bits of a word, and back.
    KERF_HOST_DEVICE uint64_t pack(int first, int count) const {
        uint64_t bits = 0;
        for (int i = 0; i < count; ++i) bits |= uint64_t{codes[first + i] & kCodeMask} << Bits * i;
        return bits;
    }

    KERF_HOST_DEVICE void unpack(int first, int count, uint64_t bits) {
        for (int i = 0; i < count; ++i)
            codes[first + i] = static_cast<int>(static_cast<uint32_t>(bits >> Bits * i) << (32 - Bits)) >> (32 - Bits);
    }

private:
    KERF_HOST_DEVICE static float power_of_two(uint32_t biased) { return __builtin_bit_cast(float, biased << 23); }
};

// For kernels that wait for each other: three values, and a tag that tells the word from the last one in its place. A
// word is stored whole, so it needs no flag and no fence.
struct Word {
    using Values = SharedExponent<3, 16>;
    static constexpr uint64_t kEmpty = 0;

    KERF_HOST_DEVICE static uint32_t tag_of_round(uint32_t round) { return round % 255 + 1; }
    KERF_HOST_DEVICE static uint32_t tag(uint64_t word) { return word >> 56; }

    KERF_HOST_DEVICE static uint64_t of(const Values& values, uint32_t tag) {
        return values.pack(0, 3) | uint64_t{values.exponent} << 48 | uint64_t{tag} << 56;
    }

    KERF_HOST_DEVICE static Values values(uint64_t word) {
        Values values{.exponent = static_cast<uint32_t>(word >> 48 & 255)};
        values.unpack(0, 3, word);
        return values;
    }
};

// For the copy engines: eight values. Each half has four codes and four bits of the exponent.
struct alignas(16) Packet {
    using Values = SharedExponent<8, 15>;

    uint64_t low, high;

    KERF_HOST_DEVICE static Packet of(const Values& values) {
        return {.low = values.pack(0, 4) | uint64_t{values.exponent & 15} << 60,
                .high = values.pack(4, 4) | uint64_t{values.exponent >> 4} << 60};
    }

    KERF_HOST_DEVICE Values values() const {
        Values values{.exponent = static_cast<uint32_t>(low >> 60 | high >> 60 << 4)};
        values.unpack(0, 4, low);
        values.unpack(4, 4, high);
        return values;
    }
};

}  // namespace kerf::cuda
