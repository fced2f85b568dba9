// How a weight matrix is encoded. Every published format decodes to one of these types without loss.
#pragma once

#include <cstdint>
#include <string>

namespace kerf {

enum class Codes : uint8_t {
    f32,
    f16,
    bf16,  // the weight itself
    int2,
    int3,
    int4,
    int5,
    int6,
    int8,  // unsigned; formats with signed codes add 2^(bits-1)
    e2m1,
    iq4,  // four bits that index kE2m1Values or kIq4Values
    e4m3,
};

// What one group's scale is stored as. `two_level` is an f16 per 256 columns times a small integer per group.
enum class Scales : uint8_t { none, f16, bf16, f32, e8m0, e4m3, two_level };

// For integer codes q of b bits and a scale s, a weight is:
enum class Offsets : uint8_t {
    none,        // s * (q - 2^(b-1)); other codes always have `none` and give s * value(q)
    zero_point,  // s * (q - z), with z in 0..255 per group
    minimum,     // s * q + m, with m stored as the scale is (f16 or two_level)
};

constexpr int kSuperGroup = 256;  // columns per first-level scale of Scales::two_level, and the largest group
constexpr int kMinGroup = 16;

inline constexpr float kE2m1Values[16] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
inline constexpr int8_t kIq4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

constexpr bool is_float(Codes codes) { return codes <= Codes::bf16; }
constexpr bool is_integer(Codes codes) { return codes >= Codes::int2 && codes <= Codes::int8; }

constexpr int code_bits(Codes codes) {
    switch (codes) {
        case Codes::f32: return 32;
        case Codes::f16:
        case Codes::bf16: return 16;
        case Codes::int2: return 2;
        case Codes::int3: return 3;
        case Codes::int5: return 5;
        case Codes::int6: return 6;
        case Codes::int8:
        case Codes::e4m3: return 8;
        default: return 4;
    }
}

// The combinations that every backend runs (see `valid`):
//   floats          no scales
//   integers        none, f16, bf16 or f32 scales; the last three also with zero points, and f16 with a minimum
//   iq4, e4m3       none, f16, bf16 or f32 scales
//   e2m1            e8m0 or e4m3 scales
//   two_level       int2, int4 and int5 with a minimum (sub-scales and sub-minimums 0..63; int2: 0..15), and
//                   int3, int6 and iq4 without (sub-scales -128..127); whole blocks of 256 columns; groups of 16 or 32
struct WeightType {
    Codes codes = Codes::f32;
    Scales scales = Scales::none;
    Offsets offsets = Offsets::none;
    int group = kSuperGroup;  // columns that share a scale: 16, 32, 64, 128 or 256; a row's last group may be short

    bool operator==(const WeightType&) const = default;

    bool valid() const;
    std::string name() const;  // "bf16", "int4 g128 f16+zero"
};

}  // namespace kerf
