// Decoders: from the packed fields of a strip to vectors with a lane per row.
#pragma once

#include "ggml/cpu/simd/vector.h"

namespace kerf::cpu {
namespace {

// Within one group, a weight is scale * decoded + offset.
struct GroupScales {
    Floats scale[kStripVectors], offset[kStripVectors];
};

struct Table {
    uint8_t bytes[16];
};

template <class T>
constexpr Table table_of(const T (&values)[16], int factor, int bias) {
    Table table{};
    for (int i = 0; i < 16; ++i) table.bytes[i] = static_cast<uint8_t>(static_cast<int>(values[i] * factor) + bias);
    return table;
}

// For a field of `Count` words in which row r has word r % Count: that word, shifted down by r / Count * Bits.
template <int Count, int Bits>
KERF_INLINE Words shared_words(const uint8_t* field, int vector) {
    using Longs [[gnu::vector_size(KERF_VECTOR_BYTES)]] = uint64_t;
    static constexpr uint32_t kRows[kStripRows] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Words shifts = load<Words>(kRows + vector * kLanes) / Count * Bits;
    if constexpr (Count >= kLanes) {
        return load<Words>(field + vector * kLanes % Count * sizeof(uint32_t)) >> shifts;
    } else if constexpr (Count == 2) {
        return Words(Longs{} + load<uint64_t>(field)) >> shifts;
    } else {
        return repeat_words<Count>(field) >> shifts;
    }
}

// The decoder of a block gives a byte per code, in the form that Dot takes. Before any zero point, a code is worth
// kUnit * (byte - kBias). This one is for codes in planes; small_codes.h has the others.
template <Codes Kind>
struct ByteDecoder {
    static constexpr int kBits = code_bits(Kind), kLow = low_bits(Kind), kHigh = high_bits(Kind);
    static constexpr bool kWide = Kind == Codes::int8 || Kind == Codes::iq4, kSigned = kWide && kSignedBytes;
    static constexpr int kMidpoint = is_integer(Kind) ? 1 << (kBits - 1) : 0;
    static constexpr int kBias = Kind == Codes::e2m1     ? 12
                                 : Kind == Codes::binary ? 1
                                 : Kind == Codes::iq4    ? (kSigned ? 0 : 128)
                                 : kSigned               ? -128
                                                         : 0;
    static constexpr float kUnit = Kind == Codes::e2m1 ? 0.5F : 1;
    static constexpr int kRun = dot_run(kWide ? 255 : kBias ? 2 * kBias : (1 << kBits) - 1);
    static constexpr int kBlockBytes = block_bytes(Kind);
    static constexpr Table kTable =
        Kind == Codes::e2m1 ? table_of(kE2m1Values, 2, kBias) : table_of(kIq4Values, 1, kBias);

    const uint8_t* block;

    template <int Bits, int Place>
    KERF_INLINE static Words plane(const uint8_t* lines, int quad) {
        const auto line = load<Words>(lines + quad * Bits / 8 * kLineBytes);
        const int shift = quad * Bits % 8 - Place;
        return (shift < 0 ? line << -shift : line >> shift) & (0x01010101U * (((1U << Bits) - 1) << Place));
    }

    KERF_INLINE static Words six_bits(const uint8_t* lines, int quad) {
        const auto line = [&](int i) { return load<Words>(lines + (quad / 4 * 3 + i) * kLineBytes); };
        return (quad % 4 < 3 ? line(quad % 4) : line(0) >> 2 ^ line(1) >> 4 ^ line(2) >> 6) & 0x3f3f3f3fU;
    }

    KERF_INLINE Words codes(int quad, int vector) const {
        const uint8_t* lines = block + vector * sizeof(Words);
        if constexpr (Kind == Codes::int6) return six_bits(lines, quad);
        if constexpr (Kind == Codes::binary) return plane<1, 1>(lines, quad);
        const Words low = plane<kLow, 0>(lines, quad);
        if constexpr (kHigh != 0) return low | plane<kHigh, kLow>(lines + kLow * kLineBytes, quad);
        if constexpr (kMidpoint == 0) return look_up(kTable.bytes, low);
        return Kind == Codes::int8 && !kSigned ? low ^ kTopBits : low;
    }
};

// Reads what another decoder gave, stored a line per quad.
template <int Run>
struct UnpackedDecoder {
    static constexpr int kRun = Run, kBlockBytes = kBlockQuads * kLineBytes;

    const uint8_t* block;

    KERF_INLINE Words codes(int quad, int vector) const {
        return load<Words>(block + quad * kLineBytes + vector * sizeof(Words));
    }
};

// A weight is worth kUnit times what this gives.
template <Codes Kind>
struct FloatDecoder {
    static constexpr int kBits = code_bits(Kind), kCodeBytes = kBits / 8, kColumnBytes = kStripRows * kCodeBytes;
    static constexpr int kBlockBytes = block_bytes(Kind), kMidpoint = 0, kBias = 0;
    static constexpr float kUnit = Kind == Codes::e4m3 ? kE4m3Unit : 1;

    KERF_INLINE static Floats column(const uint8_t* columns, int col, int vector) {
        if constexpr (Kind == Codes::bf16) {
            const Words pair =
                load<Words>(columns + static_cast<ptrdiff_t>(col / 2) * kLineBytes + vector * sizeof(Words));
            return Floats(col % 2 ? pair & 0xffff0000 : pair << 16);
        }
        const uint8_t* from = columns + static_cast<ptrdiff_t>(col) * kColumnBytes + vector * kLanes * kCodeBytes;
        if constexpr (Kind == Codes::f16) return widen_f16(from);
        if constexpr (Kind == Codes::e4m3) return widen_e4m3(from);
        return load<Floats>(from);
    }
};

template <Scales Kind>
KERF_INLINE Floats decode_scale(const uint8_t* field, int vector) {
    constexpr float kNan = __builtin_nanf("");
    const int lane = vector * kLanes;
    if constexpr (Kind == Scales::f16) return widen_f16(field + 2 * lane);
    if constexpr (Kind == Scales::bf16) return widen_bf16(field + 2 * lane);
    if constexpr (Kind == Scales::f32) return load<Floats>(field + 4 * lane);
    if constexpr (Kind == Scales::e4m3)
        return (widen_u8(field + lane) & 0x7f) == 0x7f ? splat(kNan) : widen_e4m3(field + lane) * kE4m3Unit;
    if constexpr (Kind == Scales::e8m0) {
        const Ints exponent = widen_u8(field + lane);
        return exponent == 255 ? splat(kNan) : Floats(most(exponent << 23, Ints{} + (1 << 22)));
    }
    return splat(1);
}

// Calls decode(field, vector, scale, offset) for each vector of each group.
template <class Decode>
KERF_INLINE void for_groups(const Matrix& matrix, const uint8_t* fields, int groups, GroupScales* out, Decode decode) {
    const int stride = matrix.scale_bytes + matrix.offset_bytes;
    for (int group = 0; group < groups; ++group, fields += stride) {
        KERF_UNROLL
        for (int v = 0; v < kStripVectors; ++v) decode(fields, v, out[group].scale[v], out[group].offset[v]);
    }
}

template <Scales Kind>
KERF_INLINE void decode_one_level(const Matrix& matrix, const uint8_t* fields, int groups, float bias, float zero,
                                  GroupScales* out) {
    const int offsets = matrix.scale_bytes;
    const auto with = [&](auto offset_of) __attribute__((always_inline)) {
        for_groups(matrix, fields, groups, out, [&](const uint8_t* field, int v, Floats& scale, Floats& offset) {
            const Floats value = decode_scale<Kind>(field, v);
            offset = offset_of(value, field + offsets, v);
            scale = value;
        });
    };
    if (matrix.type.offsets == Offsets::none)
        with([&](Floats scale, const uint8_t* /*field*/, int /*v*/) { return scale * -zero; });
    else if (matrix.type.offsets == Offsets::zero_point)
        with([&](Floats scale, const uint8_t* zeros, int v) {
            return scale * (-bias - to_floats(widen_u8(zeros + v * kLanes)));
        });
    else
        with([&](Floats scale, const uint8_t* minimums, int v) {
            return multiply_add(scale, splat(-bias), decode_scale<Scales::f16>(minimums, v));
        });
}

KERF_INLINE void decode_two_levels(const Matrix& matrix, const uint8_t* chunk, int groups, float zero,
                                   GroupScales* out) {
    const uint8_t* fields = chunk + matrix.super_bytes;
    Floats scales[kStripVectors], minimums[kStripVectors];
    KERF_UNROLL
    for (int v = 0; v < kStripVectors; ++v) scales[v] = decode_scale<Scales::f16>(chunk, v);
    if (matrix.grid)
        return for_groups(matrix, fields, groups, out, [&](const uint8_t* field, int v, Floats& scale, Floats& offset) {
            scale = multiply_add(scales[v] * 2, to_floats(Ints(shared_words<2, 4>(field, v) & 15)), scales[v]);
            offset = scale * -zero;
        });
    if (matrix.type.offsets == Offsets::none)
        return for_groups(matrix, fields, groups, out, [&](const uint8_t* field, int v, Floats& scale, Floats& offset) {
            scale = scales[v] * to_floats(widen_i8(field + v * kLanes));
            offset = scale * -zero;
        });

    KERF_UNROLL
    for (int v = 0; v < kStripVectors; ++v) minimums[v] = -decode_scale<Scales::f16>(chunk + 2 * kStripRows, v);
    if (matrix.offset_bytes == 0)
        return for_groups(matrix, fields, groups, out, [&](const uint8_t* field, int v, Floats& scale, Floats& offset) {
            const Ints both = widen_u8(field + v * kLanes);
            scale = scales[v] * to_floats(both & 15);
            offset = minimums[v] * to_floats(both >> 4);
        });
    for_groups(matrix, fields, groups, out, [&](const uint8_t* field, int v, Floats& scale, Floats& offset) {
        scale = scales[v] * to_floats(widen_u8(field + v * kLanes));
        offset = minimums[v] * to_floats(widen_u8(field + kStripRows + v * kLanes));
    });
}

// Decodes the scales of a chunk of `cols` columns, and returns its first block. The type of the scales is a switch
// here, once per chunk, so that it does not multiply the number of kernels.
[[gnu::noinline]] inline const uint8_t* decode_scales(const Matrix& matrix, const uint8_t* chunk, int cols, float bias,
                                                      float midpoint, GroupScales* out) {
    const int groups = (cols + matrix.type.group - 1) >> matrix.group_shift;
    const float zero = bias + midpoint;
    switch (matrix.type.scales) {
        case Scales::none: decode_one_level<Scales::none>(matrix, chunk, groups, bias, zero, out); break;
        case Scales::f16: decode_one_level<Scales::f16>(matrix, chunk, groups, bias, zero, out); break;
        case Scales::bf16: decode_one_level<Scales::bf16>(matrix, chunk, groups, bias, zero, out); break;
        case Scales::f32: decode_one_level<Scales::f32>(matrix, chunk, groups, bias, zero, out); break;
        case Scales::e8m0: decode_one_level<Scales::e8m0>(matrix, chunk, groups, bias, zero, out); break;
        case Scales::e4m3: decode_one_level<Scales::e4m3>(matrix, chunk, groups, bias, zero, out); break;
        case Scales::two_level: decode_two_levels(matrix, chunk, groups, zero, out); break;
    }
    return chunk + matrix.super_bytes + groups * (matrix.scale_bytes + matrix.offset_bytes);
}

}  // namespace
}  // namespace kerf::cpu
