#include "ggml/cuda/weights/pack.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/cuda/weights/grid_tables.h"
#include "ggml/weights/grids.h"

namespace kerf::cuda {
namespace {

template <class T>
void store_at(uint8_t* base, size_t index, T value) {
    std::memcpy(base + index * sizeof(T), &value, sizeof(T));
}

int scale_bytes(Scales scales) {
    return scales == Scales::none ? 0 : scales == Scales::f32 ? 4 : scales == Scales::f16 ? 2 : 1;
}

Format format_of(const WeightType& type) {
    const int bits = code_bits(type.codes), panel_k_tiles = bits < 8 ? 4 : bits == 8 ? 2 : 1;
    const int group = std::min(type.group, panel_k_tiles * kTileCols),
              entries = panel_k_tiles * kTileCols / group * kTileRows;
    const Scales scales = type.scales == Scales::bf16 ? Scales::f16 : type.scales;
    const bool minimum = type.offsets == Offsets::minimum;
    int first = entries * scale_bytes(scales), second = entries * (minimum ? 2 : type.offsets == Offsets::zero_point);
    if (scales == Scales::two_level) {
        first = kBlockScaleBytes * (minimum ? 2 : 1);
        second = is_grid(type.codes) ? entries / 2 : entries * (minimum && type.codes != Codes::int2 ? 2 : 1);
    }
    const GridShape grid = grid_shape(type.codes);
    TableRange table;
    table.include(type.codes);
    return {.codes = type.codes == Codes::bf16 ? Codes::f16 : type.codes,
            .scales = scales,
            .offsets = type.offsets,
            .group_shift = static_cast<uint8_t>(std::countr_zero(static_cast<unsigned>(group))),
            .header_bytes = static_cast<uint16_t>(first + second),
            .offsets_at = static_cast<uint16_t>(first),
            .k_tile_bytes = static_cast<uint16_t>(k_tile_bytes_of(type.codes)),
            .panel_k_tiles = static_cast<uint16_t>(panel_k_tiles),
            .table_at = static_cast<uint16_t>(table.begin / 16),
            .high_bits = static_cast<uint8_t>(std::max(grid.index_bits - 8, 0)),
            .has_signs = grid.has_signs};
}

// Eight columns of WeightRows::codes, for a type with a table.
GridOctet octet_of(Codes codes, const uint8_t* columns) {
    if (is_grid(codes)) return load_unaligned<GridOctet>(columns);
    int index = 0;
    for (int col = kOctetCols - 1; col >= 0; --col) index = index * (codes == Codes::binary ? 2 : 3) + columns[col];
    return {.indices = {static_cast<uint16_t>(index)}};
}

// The planes of one row, and where it goes in its tile.
class RowPacker {
public:
    RowPacker(const Matrix& shape, const WeightRows& rows, int row, uint8_t* tile)
        : shape_(shape),
          format_(shape.format),
          rows_(rows),
          row_(row),
          g_(row % 8),
          r_(row / 8),
          tile_(tile),
          codes_(rows.codes.data() + row * rows.code_bytes_per_row()),
          gain_(choose_gain()) {}

    void pack() const {
        const Codes codes = format_.codes;
        const double unit = is_float(codes)        ? 1
                            : codes == Codes::e2m1 ? 0x1p-14
                            : codes == Codes::e4m3 ? 0x1p-8
                                                   : 0x1p-24;
        store_at(tile_, row_, static_cast<float>(rows_.row_scales[row_] / (gain_ * unit)));
        if (format_.scales == Scales::two_level) {
            pack_two_level_scales();
        } else if (format_.scales != Scales::none) {
            pack_plain_scales();
        }
        if (has_table(codes)) return grid_shape(codes).length == 4 ? pack_octets<2>() : pack_octets<1>();
        switch (rows_.type.codes) {
            case Codes::f32: return pack_floats<float, float>([this](float w) { return w * gain_; });
            case Codes::f16: return pack_floats<uint16_t, uint16_t>([](uint16_t w) { return w; });
            case Codes::bf16:
                return pack_floats<uint16_t, uint16_t>([this](uint16_t w) { return to_f16(from_bf16(w) * gain_); });
            case Codes::int2: return pack_codes<2, 0>();
            case Codes::int3: return pack_codes<2, 1>();
            case Codes::int4:
            case Codes::iq4: return pack_codes<4, 0>();
            case Codes::int5: return pack_codes<4, 1>();
            case Codes::int6: return pack_codes<4, 2>();
            case Codes::e2m1: return pack_codes<4, 0, true>();
            default: return pack_codes<8, 0>();
        }
    }

private:
    // The power of two that the row's scales, or its float weights, are multiplied by.
    float choose_gain() const {
        const WeightType& type = rows_.type;
        float largest = 0;
        if (type.codes == Codes::f16) return 1;
        if (type.codes == Codes::bf16) {
            largest = largest_magnitude<int16_t>(codes_, rows_.cols);
        } else if (type.codes == Codes::f32) {
            largest = largest_magnitude<int32_t>(codes_, rows_.cols);
        } else if (type.scales == Scales::none || type.scales == Scales::e4m3) {
            return type.scales == Scales::none ? 0x1p14F : 64;  // what the dequantizer supplies by itself
        } else {
            const size_t count = rows_.scales_per_row();
            largest = largest_magnitude<int32_t>(&rows_.scales[row_ * count], count);
            if (type.scales == Scales::two_level)
                largest *= is_grid(type.codes) ? 32 : type.offsets == Offsets::minimum ? 64 : 128;
            if (!rows_.minimums.empty())
                largest = std::max(largest, largest_magnitude<int32_t>(&rows_.minimums[row_ * count], count));
        }
        return largest > 0 && std::isfinite(largest) ? std::ldexp(1.0F, std::min(14 - std::ilogb(largest), 120)) : 1;
    }

    uint8_t* panel(int index) const { return tile_ + kFactorBytes + index * format_.panel_bytes(); }

    // Calls put(header, this row's entry for the group, the group's index in the source planes).
    template <class Put>
    void for_each_group(Put put) const {
        const int panel_shift = std::countr_zero(static_cast<unsigned>(format_.panel_k_tiles * kTileCols));
        const int source_shift = std::countr_zero(static_cast<unsigned>(rows_.type.group));
        const size_t first = static_cast<size_t>(row_) * rows_.groups();
        for (int col = 0; col < rows_.cols; col += 1 << format_.group_shift) {
            const int group = (col & ((1 << panel_shift) - 1)) >> format_.group_shift;
            put(panel(col >> panel_shift), (group * 8 + g_) * 2 + r_, first + (col >> source_shift));
        }
    }

    void pack_plain_scales() const {
        for_each_group([&](uint8_t* header, int entry, size_t from) {
            const float scale = rows_.scales[from];
            switch (format_.scales) {
                case Scales::f32: store_at(header, entry, scale * gain_); break;
                case Scales::e8m0: header[entry] = to_f16(scale * gain_) >> 8; break;
                case Scales::e4m3: header[entry] = to_e4m3(scale); break;
                default: store_at(header, entry, to_f16(scale * gain_));
            }
            if (format_.offsets == Offsets::zero_point) header[format_.offsets_at + entry] = rows_.zeros[from];
            if (format_.offsets == Offsets::minimum)
                store_at(header + format_.offsets_at, entry, to_f16(rows_.minimums[from] * gain_));
        });
    }

    void pack_two_level_scales() const {
        const bool minimum = format_.offsets == Offsets::minimum;
        const int blocks = rows_.scales_per_row();
        for (int block = 0; block < blocks; ++block) {
            store_at(panel(block), 2 * g_ + r_, to_f16(rows_.scales[row_ * blocks + block] * gain_));
            if (minimum)
                store_at(panel(block), kTileRows + 2 * g_ + r_, to_f16(-rows_.minimums[row_ * blocks + block] * gain_));
        }
        for_each_group([&](uint8_t* header, int entry, size_t from) {
            uint8_t* subs = header + format_.offsets_at;
            const auto sub = static_cast<uint8_t>(rows_.sub_scales[from]);
            if (is_grid(format_.codes)) {
                subs[entry / 2] |= sub / 2 << 4 * r_;
            } else if (!minimum) {
                subs[entry] = sub ^ 0x80;
            } else if (format_.codes == Codes::int2) {
                subs[entry] = sub | rows_.sub_minimums[from] << 4;
            } else {
                store_at<uint16_t>(subs, entry, sub | rows_.sub_minimums[from] << 8);
            }
        });
    }

    // Calls put(the K-tile's bytes, its 64 source elements), with zeros past the row's end.
    template <class Element, class Put>
    void for_each_k_tile(Put put) const {
        for (int k_tile = 0, index = 0; k_tile < shape_.k_tiles; ++index) {
            uint8_t* out = panel(index) + format_.header_bytes;
            for (int i = 0; i < format_.panel_k_tiles && k_tile < shape_.k_tiles;
                 ++i, ++k_tile, out += format_.k_tile_bytes) {
                std::array<Element, kTileCols> elements{};
                const int left = rows_.cols - k_tile * kTileCols;
                if (left >= kTileCols) {
                    std::memcpy(elements.data(), codes_ + k_tile * sizeof elements, sizeof elements);
                } else {
                    std::memcpy(elements.data(), codes_ + k_tile * sizeof elements, left * sizeof(Element));
                }
                put(out, elements);
            }
        }
    }

    template <class From, class To, class Convert>
    void pack_floats(Convert convert) const {
        constexpr int kPlanes = sizeof(To), kPerPlane = 16 / sizeof(To);  // of one row
        for_each_k_tile<From>([&](uint8_t* out, const std::array<From, kTileCols>& weights) {
            std::array<To, kTileCols> operands;
            std::transform(weights.begin(), weights.end(), operands.begin(), convert);
            for (int i = 0; i < kTileCols; i += 4) std::swap(operands[i + 1], operands[i + 2]);
            for (int t = 0; t < 4; ++t)
                for (int plane = 0; plane < kPlanes; ++plane)
                    std::memcpy(out + (r_ * kPlanes + plane) * 512 + (4 * g_ + t) * 16,
                                &operands[16 * t + plane * kPerPlane], 16);
        });
    }

    // Bits [shift, shift + N) of a lane's four quads of this row, into a plane of N words a lane.
    template <int N>
    void put_plane(uint8_t* plane, int lane, const uint32_t* quads, int shift) const {
        std::array<uint32_t, (N + 1) / 2> words{};
        for (int quad = 0; quad < 4; ++quad)
            words[quad * N / 8] |= (quads[quad] >> shift & 0x01010101U * ((1 << N) - 1)) << quad * N % 8;
        if constexpr (N == 1) {  // both rows share the word
            store_at(plane, lane, load_unaligned<uint32_t>(plane + 4 * lane) | words[0] << 4 * r_);
        } else {
            store_at(plane, 2 * lane + r_, words);
        }
    }

    template <int Low, int High, bool E2m1 = false>
    void pack_codes() const {
        for_each_k_tile<uint8_t>([&](uint8_t* out, const std::array<uint8_t, kTileCols>& codes) {
            const auto quads = load_unaligned<std::array<uint32_t, 16>>(codes.data());
            for (int t = 0; t < 4; ++t) {
                const uint32_t* mine = &quads[4 * t];
                const int lane = 4 * g_ + t;
                if constexpr (Low == 8) {
                    std::memcpy(out + r_ * 512 + lane * 16, mine, 16);
                } else if constexpr (E2m1) {
                    constexpr uint32_t sign = 0x08080808, size = 0x07070707;
                    for (int i = 0; i < 4; i += 2)
                        store_at(out, 4 * lane + 2 * r_ + i / 2,
                                 (mine[i] & sign) << 4 | (mine[i] & size) << 1 | (mine[i + 1] & size) << 4 |
                                     (mine[i + 1] & sign) >> 3);
                } else {
                    put_plane<Low>(out, lane, mine, 0);
                    if constexpr (High > 0) put_plane<High>(out + 128 * Low, lane, mine, Low);
                }
            }
        });
    }

    template <int IndicesPerOctet>
    void pack_octets() const {
        constexpr int kLaneBytes = 4 * IndicesPerOctet, kSignsAt = 32 * kLaneBytes;
        using Bytes = std::conditional_t<IndicesPerOctet == 1, uint16_t, uint32_t>;  // a lane's indices of one row
        const int high_at = kSignsAt + (format_.has_signs ? 128 : 0), first_bits = std::min<int>(format_.high_bits, 4);
        const auto add_high = [&](uint8_t* plane, int bits, int lane, uint32_t bytes) {
            uint8_t* const shared = plane + lane * bits / 8 * kLaneBytes + r_ * sizeof(Bytes);
            store_at(shared, 0, static_cast<Bytes>(load_unaligned<Bytes>(shared) | bytes << lane * bits % 8));
        };
        for_each_k_tile<uint8_t>([&](uint8_t* out, const std::array<uint8_t, kTileCols>& codes) {
            for (int lane = 4 * g_; lane < 4 * g_ + 4; ++lane) {
                uint32_t low = 0, high = 0, signs = 0;
                for (int half = 0; half < 2; ++half) {
                    const GridOctet octet = octet_of(format_.codes, &codes[lane % 4 * 16 + half * kOctetCols]);
                    for (int i = 0; i < IndicesPerOctet; ++i) {
                        low |= octet.indices[i] % 256U << 8 * (half * IndicesPerOctet + i);
                        high |= octet.indices[i] / 256U << 8 * (half * IndicesPerOctet + i);
                    }
                    signs |= (octet.sign_bytes(0) << 7 | octet.sign_bytes(1) << 6) >> (4 * r_ + 2 * half);
                }
                store_at(out, 2 * lane + r_, static_cast<Bytes>(low));
                if (format_.has_signs)
                    store_at(out + kSignsAt, lane, load_unaligned<uint32_t>(out + kSignsAt + 4 * lane) | signs);
                if (first_bits > 0) add_high(out + high_at, first_bits, lane, high & 0x0f0f0f0f);
                if (format_.high_bits > 4) add_high(out + high_at + 64, 1, lane, high >> 4 & 0x01010101);
            }
        });
    }

    const Matrix& shape_;
    const Format format_;
    const WeightRows& rows_;
    const int row_, g_, r_;
    uint8_t* const tile_;
    const uint8_t* const codes_;
    const float gain_;
};

}  // namespace

Matrix packed_shape(const Weight& weight) {
    const Format format = format_of(weight.type());
    const int k_tiles = ceil_div(weight.cols(), kTileCols);
    const int64_t bytes = kFactorBytes + int64_t{k_tiles} * format.k_tile_bytes +
                          int64_t{ceil_div(k_tiles, format.panel_k_tiles)} * format.header_bytes;
    if (bytes > INT32_MAX)
        throw Error(Status::unsupported, "{}: {} columns are too many for the GPU", weight.name(), weight.cols());
    return {nullptr, nullptr, nullptr, weight.rows(), weight.inputs(), k_tiles, static_cast<int>(bytes), format};
}

void pack_tile(const Matrix& shape, const WeightRows& rows, uint8_t* tile) {
    std::memset(tile, 0, shape.tile_bytes);
    for (int row = 0; row < rows.rows; ++row) RowPacker(shape, rows, row, tile).pack();
}

}  // namespace kerf::cuda
