// The dequantizer of codes that index a grid. It has the interface of Dequantizer (dequantize.h), but one instance
// serves all grids with the same GridShape::length and has_signs: what sets them apart is data.
//
// Four columns become a word of magnitudes and a word of signs. Side by side, a sign and a magnitude are an f16: the
// subnormal value * 2^-24.
#pragma once

#include "ggml/cuda/weights/fragment.h"

namespace kerf::cuda {

// The words of grid_tables.h in global memory. A GEMV has SharedWords, with the same two functions.
struct GlobalWords {
    const uint8_t* first;

    KERF_INLINE GlobalWords from(int word) const { return {first + 4 * word}; }
    KERF_INLINE uint32_t operator[](int word) const { return load_at<uint32_t>(first, word); }
};

template <int Length, bool HasSigns, class Tables>
class GridDequantizer {
public:
    // The widest of those that it serves.
    static constexpr Codes kCodes = Length == 4 ? Codes::iq3_s : HasSigns ? Codes::iq2_s : Codes::ternary;
    static constexpr int kPanelKTiles = 4, kKTileBytes = k_tile_bytes_of(kCodes), kExcess = 1;
    static constexpr bool kFixedSize = false, kHasOffset = false;
    static constexpr float kSignedUnit = 0x1p-24F;

    KERF_INLINE GridDequantizer(const Format& format, const Tables& tables)
        : vectors_(tables.from(4 * format.table_at + kMagnitudeWords)),
          k_tile_bytes_(format.k_tile_bytes),
          high_bits_(format.high_bits) {}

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
        if (!HasSigns && format.scales == Scales::f16)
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
    static constexpr int kIndexWords = 8 / Length, kSignsAt = 128 * kIndexWords, kMagnitudeWords = kMagnitudeBytes / 4;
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
        const uint32_t signs = HasSigns ? load_at<uint32_t>(codes + kSignsAt, lane) : 0;
        const bool fifth_bit = !HasSigns && high_bits_ > 4;
        const uint8_t* const plane = codes + (high_bits_ == 0 ? 0 : kSignsAt + (HasSigns ? 128 : 0));
        Indices high = high_plane(plane, fifth_bit ? 4 : high_bits_, lane);
        if (fifth_bit) high.word[0] |= high_plane(plane + 64, 1, lane).word[0] << 4;

        const auto vector = [&](int index) {
            // The top bit of a high byte is zero, and its sign fills the index up.
            const uint32_t at = permute(low.word[index / 4], high.word[index / 4], 0xcc40 + index % 4 * 0x11);
            return vectors_[static_cast<int>(at)];
        };
        if constexpr (Length == 4) {
            KERF_UNROLL
            for (int i = 0; i < 8; ++i) quads[i] = {.magnitudes = vector(i), .signs = signs << i & kSigns};
        } else {
            const uint32_t magnitudes = vectors_[-kMagnitudeWords];
            KERF_UNROLL
            for (int i = 0; i < 4; ++i) {
                const uint32_t nibbles = vector(i), places = HasSigns ? nibbles : nibbles & 0x77777777;
                const uint32_t first_signs = HasSigns ? signs << 2 * i : nibbles;
                quads[2 * i] = {.magnitudes = permute(magnitudes, 0, places), .signs = first_signs & kSigns};
                quads[2 * i + 1] = {.magnitudes = permute(magnitudes, 0, places >> 16),
                                    .signs = first_signs << (HasSigns ? 1 : 4) & kSigns};
            }
        }
    }

    Tables vectors_;
    int k_tile_bytes_, high_bits_;
};

}  // namespace kerf::cuda
