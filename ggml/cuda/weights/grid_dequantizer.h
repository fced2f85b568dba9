// The dequantizer of codes that index a grid. It has the interface of Dequantizer (dequantize.h), but one instance
// serves all grids whose vectors have `Length` columns: what sets them apart is data.
//
// Four columns become a word of magnitudes and a word of signs. Side by side, a sign and a magnitude are an f16: the
// subnormal value * 2^-24.
#pragma once

#include "ggml/cuda/weights/fragment.h"

namespace kerf::cuda {

template <int Length>
class GridDequantizer {
public:
    static constexpr Codes kCodes = Length == 8 ? Codes::iq2_s : Codes::iq3_s;  // the widest of those that it serves
    static constexpr int kPanelKTiles = 4, kKTileBytes = k_tile_bytes_of(kCodes), kExcess = 1;
    static constexpr bool kFixedSize = false, kHasOffset = false;
    static constexpr float kSignedUnit = 0x1p-24F;

    KERF_INLINE explicit GridDequantizer(const Format& format)
        : table_(format.grids + 16 * format.table_at),
          k_tile_bytes_(format.k_tile_bytes),
          high_bits_(format.high_bits),
          has_signs_(format.has_signs) {}

    KERF_INLINE int k_tile_bytes() const { return k_tile_bytes_; }

    template <int Headers = 1, int Count>
    static KERF_INLINE void scales(const Format& format, const uint8_t* headers, int first, int lane,
                                   Affine (&out)[Count]) {
        scales_at<Headers>(format, headers, first * kTileCols + lane % 4 * 16, kTileCols, lane, out);
    }

    template <int Headers = 1, int Count>
    static KERF_INLINE void scales_at(const Format& format, const uint8_t* headers, int first, int stride, int lane,
                                      Affine (&out)[Count]) {
        const auto each = [&](auto set) { for_each_group<Headers>(format, headers, first, stride, lane, out, set); };
        if (Length == 8 && format.scales == Scales::f16)
            return each([&](Affine& a, const uint8_t* header, int at) { a.scale = load_at<Half2>(header, at); });
        each([&](Affine& a, const uint8_t* header, int at) {
            // The product moves each nibble n to its half, as 2n.
            const uint32_t doubled = header[kBlockScaleBytes + at] * 0x2002U & both_halves(0x1e);
            a.scale = mul2(add2(doubled | k1024 | both_halves(1), kMinus1024), load_at<Half2>(header, lane / 4));
        });
    }

    KERF_INLINE void k_tile(const uint8_t* codes, int lane, Affine affine, Fragment& out) const {
        codes_only(codes, lane, out);
        KERF_UNROLL
        for (int i = 0; i < 16; ++i)
            out.pair[i / 8][i % 8] = mul2(out.pair[i / 8][i % 8], broadcast(affine.scale, i / 8));
    }

    KERF_INLINE void codes_only(const uint8_t* codes, int lane, Fragment& out) const {
        Quad quads[8];
        look_up(codes, lane, quads);
        KERF_UNROLL
        for (int i = 0; i < 16; ++i)
            out.pair[i / 8][i % 8] = permute(quads[i / 2].magnitudes, quads[i / 2].signs, i % 2 ? 0x7351 : 0x6240);
    }

    // No grid has a negative zero, which would carry into its neighbour.
    KERF_INLINE void signed_codes(const uint8_t* codes, int lane, uint32_t (&out)[8]) const {
        Quad quads[8];
        look_up(codes, lane, quads);
        KERF_UNROLL
        for (int i = 0; i < 8; ++i)
            out[i] = (quads[i].magnitudes ^ permute(quads[i].signs, 0, 0xba98)) + (quads[i].signs >> 7);
    }

private:
    static constexpr int kIndexWords = 8 / Length, kSignsAt = 128 * kIndexWords;
    static constexpr uint32_t kSigns = 0x80808080;
    using Indices = Words<kIndexWords>;

    // Four columns, a byte each.
    struct Quad {
        uint32_t magnitudes, signs;
    };

    // This lane's share of a plane of `bits` bits for each index, in the bytes of its indices.
    static KERF_INLINE Indices high_plane(const uint8_t* plane, int bits, int lane) {
        Indices high = load_at<Indices>(plane, lane * bits >> 3);
        KERF_UNROLL
        for (uint32_t& word : high.word) word = word >> (lane * bits & 7) & 0x01010101U * ((1U << bits) - 1);
        return high;
    }

    // Planes that a grid lacks are read from the K-tile's start and masked out, which takes no branch.
    KERF_INLINE void look_up(const uint8_t* codes, int lane, Quad (&quads)[8]) const {
        const Indices low = load_at<Indices>(codes, lane);
        const uint32_t signs = Length == 4 || has_signs_ ? load_at<uint32_t>(codes + kSignsAt, lane) : 0;
        const int first_bits = Length == 8 && high_bits_ > 4 ? 4 : high_bits_;
        const uint8_t* const plane = codes + (first_bits == 0 ? 0 : kSignsAt + (Length == 4 || has_signs_ ? 128 : 0));
        Indices high = high_plane(plane, first_bits, lane);
        if (Length == 8 && high_bits_ > 4) high.word[0] |= high_plane(plane + 64, 1, lane).word[0] << 4;

        const auto vector = [&](int index) {
            // The top bit of a high byte is zero, and its sign fills the index up.
            const uint32_t at = permute(low.word[index / 4], high.word[index / 4], 0xcc40 + index % 4 * 0x11);
            return load_at<uint32_t>(table_ + kMagnitudeBytes, static_cast<int>(at));
        };
        if constexpr (Length == 4) {
            KERF_UNROLL
            for (int i = 0; i < 8; ++i) quads[i] = {.magnitudes = vector(i), .signs = signs << i & kSigns};
        } else {
            const auto magnitudes = load_at<uint32_t>(table_, 0);
            KERF_UNROLL
            for (int i = 0; i < 4; ++i) {
                const uint32_t nibbles = vector(i), places = nibbles & 0x77777777;
                quads[2 * i] = {.magnitudes = permute(magnitudes, 0, places),
                                .signs = (nibbles | signs << 2 * i) & kSigns};
                quads[2 * i + 1] = {.magnitudes = permute(magnitudes, 0, places >> 16),
                                    .signs = (nibbles << 4 | signs << (2 * i + 1)) & kSigns};
            }
        }
    }

    const uint8_t* table_;
    int k_tile_bytes_, high_bits_;
    bool has_signs_;
};

}  // namespace kerf::cuda
