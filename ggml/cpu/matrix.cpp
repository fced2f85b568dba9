#include "ggml/cpu/matrix.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/numeric.h"

namespace kerf::cpu {
namespace {

constexpr int kRowScaleBytes = kStripRows * sizeof(float);

// The 4-bit sub-scale and sub-minimum of these share a byte.
bool shares_byte(const WeightType& type) { return type.scales == Scales::two_level && type.codes == Codes::int2; }

int scale_size(Scales scales) {
    switch (scales) {
        case Scales::none: return 0;
        case Scales::f16:
        case Scales::bf16: return 2;
        case Scales::f32: return 4;
        default: return 1;
    }
}

// One row's place in a field of a strip.
template <class T>
void put(uint8_t* field, int lane, T value) {
    std::memcpy(field + lane * sizeof value, &value, sizeof value);
}

template <class T>
T get(const uint8_t* field, int lane) {
    return load_unaligned<T>(field + lane * sizeof(T));
}

float get_scale(Scales scales, const uint8_t* field, int lane) {
    switch (scales) {
        case Scales::f16: return from_f16(get<uint16_t>(field, lane));
        case Scales::bf16: return from_bf16(get<uint16_t>(field, lane));
        case Scales::e8m0: return from_e8m0(field[lane]);
        case Scales::e4m3: return from_e4m3(field[lane]);
        default: return get<float>(field, lane);
    }
}

// Calls each function with an index along the row and the offset of that chunk, group or block in the strip.
template <class Chunk, class Group, class Block>
void walk_strip(const Matrix& matrix, Chunk on_chunk, Group on_group, Block on_block) {
    size_t at = kRowScaleBytes;
    for (int begin = 0; begin < matrix.cols; begin += kSuperGroup) {
        const int end = std::min(begin + kSuperGroup, matrix.cols);
        if (matrix.super_bytes) on_chunk(begin / kSuperGroup, at);
        at += matrix.super_bytes;
        for (int col = begin; col < end && matrix.scale_bytes; col += matrix.type.group) {
            on_group(col >> matrix.group_shift, at);
            at += matrix.scale_bytes + matrix.offset_bytes;
        }
        for (int col = begin; col < end; col += kBlockCols, at += matrix.block_bytes) on_block(col / kBlockCols, at);
    }
}

using Quads = std::array<uint32_t, kBlockQuads>;

template <int Bits>
constexpr uint32_t kPlaneMask = 0x01010101U * ((1U << Bits) - 1);

template <int Bits>
void put_plane(const Quads& quads, int shift, uint8_t* lines, int lane) {
    std::array<uint32_t, Bits> words{};
    for (int quad = 0; quad < kBlockQuads; ++quad)
        words[quad * Bits / 8] |= (quads[quad] >> shift & kPlaneMask<Bits>) << (quad * Bits % 8);
    for (int line = 0; line < Bits; ++line) put(lines + line * kLineBytes, lane, words[line]);
}

template <int Bits>
void get_plane(const uint8_t* lines, int lane, int shift, Quads& quads) {
    for (int quad = 0; quad < kBlockQuads; ++quad) {
        const auto word = get<uint32_t>(lines + quad * Bits / 8 * kLineBytes, lane);
        quads[quad] |= (word >> (quad * Bits % 8) & kPlaneMask<Bits>) << shift;
    }
}

// A coder moves one row's 32 codes between a block and the form that WeightRows has.
template <Codes Kind>
struct PlaneCoder {
    static constexpr int kCodeBytes = 1, kLow = low_bits(Kind), kHigh = high_bits(Kind);

    static void encode(const uint8_t* codes, uint8_t* block, int lane) {
        const auto quads = load_unaligned<Quads>(codes);
        put_plane<kLow>(quads, 0, block, lane);
        if constexpr (kHigh != 0) put_plane<kHigh>(quads, kLow, block + kLow * kLineBytes, lane);
    }
    static void decode(const uint8_t* block, int lane, uint8_t* codes) {
        Quads quads{};
        get_plane<kLow>(block, lane, 0, quads);
        if constexpr (kHigh != 0) get_plane<kHigh>(block + kLow * kLineBytes, lane, kLow, quads);
        std::memcpy(codes, &quads, sizeof quads);
    }
};

template <class T>
struct ColumnCoder {
    static constexpr int kCodeBytes = sizeof(T);

    static void encode(const uint8_t* codes, uint8_t* block, int lane) {
        for (int col = 0; col < kBlockCols; ++col) put(block, col * kStripRows + lane, get<T>(codes, col));
    }
    static void decode(const uint8_t* block, int lane, uint8_t* codes) {
        for (int col = 0; col < kBlockCols; ++col) put(codes, col, get<T>(block, col * kStripRows + lane));
    }
};

template <class Action>
void with_coder(Codes codes, Action action) {
    switch (codes) {
        case Codes::f32: return action(ColumnCoder<uint32_t>{});
        case Codes::f16:
        case Codes::bf16: return action(ColumnCoder<uint16_t>{});
        case Codes::e4m3: return action(ColumnCoder<uint8_t>{});
        case Codes::int2: return action(PlaneCoder<Codes::int2>{});
        case Codes::int3: return action(PlaneCoder<Codes::int3>{});
        case Codes::int5: return action(PlaneCoder<Codes::int5>{});
        case Codes::int6: return action(PlaneCoder<Codes::int6>{});
        case Codes::int8: return action(PlaneCoder<Codes::int8>{});
        default: return action(PlaneCoder<Codes::int4>{});
    }
}

// One group of a strip: `count` rows, from the group at `index` of the first.
void put_group(const Matrix& matrix, const WeightRows& rows, size_t index, int count, uint8_t* field) {
    const size_t groups = rows.groups();
    const auto put_field = [&](uint8_t* to, const auto& plane, auto encode) {
        const auto* from = plane.data() + index;
        for (int lane = 0; lane < count; ++lane) put(to, lane, encode(from[lane * groups]));
    };
    const auto unchanged = [](auto value) { return value; };
    switch (rows.type.scales) {
        case Scales::f16: put_field(field, rows.scales, to_f16); break;
        case Scales::bf16: put_field(field, rows.scales, to_bf16); break;
        case Scales::e8m0:
            put_field(field, rows.scales, [](float scale) -> uint8_t { return bits_of(scale) >> 23; });
            break;
        case Scales::e4m3: put_field(field, rows.scales, to_e4m3); break;
        case Scales::two_level: put_field(field, rows.sub_scales, unchanged); break;
        default: put_field(field, rows.scales, unchanged);
    }
    uint8_t* offsets = field + matrix.scale_bytes;
    if (shares_byte(rows.type))
        for (int lane = 0; lane < count; ++lane) field[lane] |= rows.sub_minimums[index + lane * groups] << 4;
    else if (!rows.sub_minimums.empty())
        put_field(offsets, rows.sub_minimums, unchanged);
    else if (!rows.minimums.empty())
        put_field(offsets, rows.minimums, to_f16);
    else if (!rows.zeros.empty())
        put_field(offsets, rows.zeros, unchanged);
}

void get_group(const Matrix& matrix, const uint8_t* field, int lane, int index, WeightRows& rows) {
    const uint8_t* offsets = field + matrix.scale_bytes;
    if (shares_byte(rows.type)) {
        rows.sub_scales[index] = static_cast<int8_t>(field[lane] & 15);
        rows.sub_minimums[index] = field[lane] >> 4;
    } else if (rows.type.scales == Scales::two_level) {
        rows.sub_scales[index] = get<int8_t>(field, lane);
        if (matrix.offset_bytes) rows.sub_minimums[index] = offsets[lane];
    } else {
        rows.scales[index] = get_scale(rows.type.scales, field, lane);
        if (rows.type.offsets == Offsets::zero_point) rows.zeros[index] = offsets[lane];
        if (rows.type.offsets == Offsets::minimum) rows.minimums[index] = get_scale(Scales::f16, offsets, lane);
    }
}

// The vector decoder reads E4M3's NaN as 480, so the row's scale carries it instead.
void move_nans_to_row_scales(const uint8_t* block, uint8_t* strip) {
    std::array<uint8_t, kStripRows> largest{};
    for (int col = 0; col < kBlockCols; ++col, block += kStripRows)
        for (int lane = 0; lane < kStripRows; ++lane)
            largest[lane] = std::max<uint8_t>(largest[lane], block[lane] & 0x7f);
    for (int lane = 0; lane < kStripRows; ++lane)
        if (largest[lane] == 0x7f) put(strip, lane, NAN);
}

// Packs rows [first, first + count).
template <class Coder>
void pack_strip(const Matrix& matrix, const WeightRows& rows, int first, int count, std::span<const int> order,
                uint8_t* strip) {
    constexpr size_t kCodeBytes = Coder::kCodeBytes;
    const size_t row_bytes = rows.code_bytes_per_row(), groups = rows.groups(), chunks = rows.scales_per_row();
    const bool has_filler = !order.empty() && !takes_rounded(rows.type.codes);
    std::memcpy(strip, &rows.row_scales[first], count * sizeof(float));

    const auto on_chunk = [&](int chunk, size_t at) {
        for (int lane = 0; lane < count; ++lane) {
            const size_t index = (first + lane) * chunks + chunk;
            put(strip + at, lane, to_f16(rows.scales[index]));
            if (!rows.minimums.empty()) put(strip + at, kStripRows + lane, to_f16(rows.minimums[index]));
        }
    };
    const auto on_group = [&](size_t group, size_t at) {
        if (group < groups) put_group(matrix, rows, first * groups + group, count, strip + at);
    };
    const auto on_block = [&](int block, size_t at) {
        const int begin = block * kBlockCols, cols = std::min(kBlockCols, rows.cols - begin);
        const uint8_t* codes = rows.codes.data() + first * row_bytes + begin * kCodeBytes;
        if (cols == kBlockCols && !has_filler) {
            for (int lane = 0; lane < count; ++lane) Coder::encode(codes + lane * row_bytes, strip + at, lane);
        } else {
            std::array<uint8_t, kBlockCols * kCodeBytes> padded{};
            for (int lane = 0; lane < count; ++lane, codes += row_bytes) {
                for (int col = 0; col < cols; ++col)
                    if (!has_filler || order[begin + col] >= 0)
                        std::copy_n(codes + col * kCodeBytes, kCodeBytes, &padded[col * kCodeBytes]);
                Coder::encode(padded.data(), strip + at, lane);
            }
        }
        if (rows.type.codes == Codes::e4m3) move_nans_to_row_scales(strip + at, strip);
    };
    walk_strip(matrix, on_chunk, on_group, on_block);
}

}  // namespace

Matrix describe_matrix(const WeightType& type, int rows, int cols) {
    const bool two_level = type.scales == Scales::two_level, minimum = type.offsets == Offsets::minimum;
    Matrix matrix{type, rows, round_up(cols, kBlockCols), ceil_div(rows, kStripRows)};
    matrix.group_shift = std::countr_zero(static_cast<unsigned>(type.group));
    matrix.super_bytes = two_level ? kStripRows * (minimum ? 4 : 2) : 0;
    matrix.scale_bytes = kStripRows * scale_size(type.scales);
    if (type.offsets != Offsets::none && !shares_byte(type))
        matrix.offset_bytes = minimum ? matrix.scale_bytes : kStripRows;
    matrix.block_bytes = code_bits(type.codes) * kLineBytes;

    const size_t padded = matrix.cols;
    matrix.strip_bytes = round_up(kRowScaleBytes + ceil_div(padded, kSuperGroup) * matrix.super_bytes +
                                      ceil_div(padded, type.group) * (matrix.scale_bytes + matrix.offset_bytes) +
                                      padded / kBlockCols * matrix.block_bytes,
                                  kLineBytes);
    return matrix;
}

void pack(const Matrix& matrix, const WeightRows& rows, std::span<const int> order, uint8_t* strips) {
    with_coder(matrix.type.codes, [&]<class Coder>(Coder) {
        for (int row = 0; row < rows.rows; row += kStripRows, strips += matrix.strip_bytes)
            pack_strip<Coder>(matrix, rows, row, std::min(kStripRows, rows.rows - row), order, strips);
    });
}

void unpack_row(const Matrix& matrix, int row, int cols, WeightRows& out) {
    const uint8_t* strip = matrix.data + row / kStripRows * matrix.strip_bytes;
    const int lane = row % kStripRows;
    out.reset(matrix.type, 1, cols);
    out.row_scales[0] = get<float>(strip, lane);

    const auto on_chunk = [&](int chunk, size_t at) {
        out.scales[chunk] = get_scale(Scales::f16, strip + at, lane);
        if (!out.minimums.empty()) out.minimums[chunk] = get_scale(Scales::f16, strip + at, kStripRows + lane);
    };
    const auto on_group = [&](int group, size_t at) {
        if (group < out.groups()) get_group(matrix, strip + at, lane, group, out);
    };
    with_coder(matrix.type.codes, [&]<class Coder>(Coder) {
        walk_strip(matrix, on_chunk, on_group, [&](int block, size_t at) {
            std::array<uint8_t, size_t{kBlockCols} * Coder::kCodeBytes> codes;
            Coder::decode(strip + at, lane, codes.data());
            const size_t first = block * codes.size();
            std::copy_n(codes.data(), std::min(codes.size(), out.codes.size() - first), &out.codes[first]);
        });
    });
}

}  // namespace kerf::cpu
