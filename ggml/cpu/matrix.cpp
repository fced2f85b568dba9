#include "ggml/cpu/matrix.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/numeric.h"
#include "ggml/cpu/coders.h"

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

// One group of a strip: `count` rows, from the group at `index` of the first.
void put_group(const Matrix& matrix, const WeightRows& rows, size_t index, int count, uint8_t* field) {
    const size_t groups = rows.groups();
    if (is_grid(rows.type.codes)) {
        std::array<uint32_t, 2> words{};
        for (int lane = 0; lane < count; ++lane)
            words[lane % 2] |= rows.sub_scales[index + lane * groups] / 2U << lane / 2 * 4;
        return put(field, 0, words);
    }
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
    if (is_grid(rows.type.codes)) {
        rows.sub_scales[index] = static_cast<int8_t>(2 * (get<uint32_t>(field, lane % 2) >> lane / 2 * 4 & 15) + 1);
    } else if (shares_byte(rows.type)) {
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

// As Matrix::grid has them.
const uint32_t* interleaved_vectors(Codes codes) {
    constexpr int kFirst = static_cast<int>(Codes::iq1);
    static const auto grids = [] {
        std::array<std::vector<uint32_t>, static_cast<int>(kLastCodes) + 1 - kFirst> all;
        for (size_t i = 0; i < all.size(); ++i) {
            const auto kind = static_cast<Codes>(kFirst + i);
            for (const uint32_t vector : grid_vectors(kind)) {
                uint32_t& word = all[i].emplace_back();
                for (int col = 0; col < kOctetCols; ++col) {
                    const uint32_t place = vector >> 4 * col & 7, sign = vector >> (4 * col + 3) & 1;
                    word |= (place | sign << grid_sign_bit(kind)) << (col % 4 * 8 + col / 4 * 4);
                }
            }
        }
        return all;
    }();
    return grids[static_cast<int>(codes) - kFirst].data();
}

// Strips are read side by side. If they were about a whole number of pages apart, as those of GPT-OSS's experts would
// be, all would compete for the same few sets of the first-level cache. A strip grows by at most 1/64 to avoid that.
size_t staggered(size_t strip_bytes) {
    constexpr size_t kPageBytes = 4096, kStagger = size_t{4} * kLineBytes;
    const size_t padding = (kPageBytes + kStagger - strip_bytes % kPageBytes) % kPageBytes;
    return padding < 2 * kStagger && padding <= strip_bytes / 64 ? strip_bytes + padding : strip_bytes;
}

}  // namespace

Matrix describe_matrix(const WeightType& type, int rows, int cols) {
    const bool two_level = type.scales == Scales::two_level, minimum = type.offsets == Offsets::minimum;
    Matrix matrix{type, rows, round_up(cols, kBlockCols), ceil_div(rows, kStripRows)};
    matrix.group_shift = std::countr_zero(static_cast<unsigned>(type.group));
    matrix.super_bytes = two_level ? kStripRows * (minimum ? 4 : 2) : 0;
    matrix.scale_bytes = is_grid(type.codes) ? kStripRows / 2 : kStripRows * scale_size(type.scales);
    if (type.offsets != Offsets::none && !shares_byte(type))
        matrix.offset_bytes = minimum ? matrix.scale_bytes : kStripRows;
    matrix.block_bytes = block_bytes(type.codes);
    if (is_grid(type.codes)) matrix.grid = interleaved_vectors(type.codes);

    const size_t padded = matrix.cols;
    const size_t bytes = kRowScaleBytes + ceil_div(padded, kSuperGroup) * matrix.super_bytes +
                         ceil_div(padded, type.group) * (matrix.scale_bytes + matrix.offset_bytes) +
                         padded / kBlockCols * matrix.block_bytes;
    matrix.strip_bytes = staggered(round_up(bytes, kLineBytes));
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
