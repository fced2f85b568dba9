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
    binary,   // 0 and 1 stand for -1 and 1
    ternary,  // 0, 1 and 2 stand for -1, 0 and 1
    iq1,
    iq2_xxs,
    iq2_xs,
    iq2_s,
    iq3_xxs,
    iq3_s,  // one code stands for several columns: it indexes a grid of vectors (grids.h)
};
constexpr Codes kLastCodes = Codes::iq3_s;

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
constexpr bool is_grid(Codes codes) { return codes >= Codes::iq1; }

// The form of a grid. Binary and ternary codes have one too, which holds every possible vector.
struct GridShape {
    int length = 0;  // of a vector: 4 or 8 columns, or 0 for codes without a grid
    int index_bits = 0;
    bool has_signs = false;     // each column has a sign bit besides, and the vectors are positive
    int8_t magnitudes[8] = {};  // those that occur in the vectors, ascending

    constexpr int octet_bits() const { return 8 / length * index_bits + (has_signs ? 8 : 0); }  // of 8 columns
};

constexpr GridShape grid_shape(Codes codes) {
    switch (codes) {
        case Codes::binary: return {8, 8, false, {1}};
        case Codes::ternary: return {8, 13, false, {0, 1}};
        case Codes::iq1: return {8, 12, false, {1, 7, 9}};
        case Codes::iq2_xxs: return {8, 8, true, {8, 25, 43}};
        case Codes::iq2_xs: return {8, 9, true, {8, 25, 43}};
        case Codes::iq2_s: return {8, 10, true, {8, 25, 43}};
        case Codes::iq3_xxs: return {4, 8, true, {4, 12, 20, 28, 36, 44, 52, 62}};
        case Codes::iq3_s: return {4, 9, true, {1, 3, 5, 7, 9, 11, 13, 15}};
        default: return {};
    }
}

// The width of one column's code, rounded up.
constexpr int code_bits(Codes codes) {
    switch (codes) {
        case Codes::binary: return 1;
        case Codes::ternary:
        case Codes::iq1:
        case Codes::iq2_xxs: return 2;
        case Codes::iq2_xs:
        case Codes::iq2_s:
        case Codes::iq3_xxs: return 3;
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

// The bits that the codes of 8 columns take when packed.
constexpr int octet_bits(Codes codes) {
    return grid_shape(codes).length ? grid_shape(codes).octet_bits() : 8 * code_bits(codes);
}

// The combinations that every backend runs (see `valid`):
//   floats          no scales
//   integers        none, f16, bf16 or f32 scales; the last three also with zero points, and f16 with a minimum
//   iq4, e4m3       none, f16, bf16 or f32 scales
//   e2m1            e8m0 or e4m3 scales
//   two_level       int2, int4 and int5 with a minimum (sub-scales and sub-minimums 0..63; int2: 0..15), and
//                   int3, int6 and iq4 without (sub-scales -128..127); groups of 16 or 32
//   binary, ternary f16 scales
//   grids           two_level scales, with odd sub-scales 1..31; whole blocks of 256 columns; groups of 16 for iq2_xs
//                   and iq2_s, of 16 or 32 for iq1, and of 32 for the others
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
