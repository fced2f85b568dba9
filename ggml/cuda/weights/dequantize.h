// From the packed layout (format.h) to the tensor cores' operands. It compiles for the host too.
//
// Every quantized weight takes a mask and one fused multiply-add. An integer code under a mask already is an f16: the
// subnormal code * 2^-24. E2M1 and E4M3 bits moved into place are their value times 2^-14 and 2^-8. The row factor
// makes up for these units.
#pragma once

#include "ggml/cuda/weights/grid_dequantizer.h"

namespace kerf::cuda {

template <Codes C>
struct Dequantizer {
    static constexpr Codes kCodes = C;
    static constexpr int kBits = code_bits(C);
    static constexpr int kPanelKTiles = kBits < 8 ? 4 : kBits == 8 ? 2 : 1;
    static constexpr bool kFloat = is_float(C), kHasOffset = is_integer(C) || C == Codes::iq4;

    // Unless a dequantizer has a fixed size of K-tile, the constant is only its largest.
    static constexpr bool kFixedSize = true;
    static constexpr int kKTileBytes = k_tile_bytes_of(C);
    static KERF_INLINE int k_tile_bytes() { return kKTileBytes; }

    // For this lane's columns of K-tiles `first` onwards, in the panel whose header this is. With several `Headers`,
    // which lie one after the other, `out` has an equal share for each.
    template <int Headers = 1, int Count>
    static KERF_INLINE void scales(const Format& format, const uint8_t* headers, int first, int lane,
                                   Affine (&out)[Count]) {
        scales_at<Headers>(format, headers, first * kTileCols + lane % 4 * 16, kTileCols, lane, out);
    }

    // The same for the panel's columns `first`, `first + stride` and so on.
    template <int Headers = 1, int Count>
    static KERF_INLINE void scales_at(const Format& format, const uint8_t* headers, int first, int stride, int lane,
                                      Affine (&out)[Count]) {
        if constexpr (!kFloat) {
            const auto each = [&](auto set) {
                for_each_group<Headers>(format, headers, first, stride, lane, out, set);
            };
            if constexpr (C == Codes::e2m1) {
                if (format.scales == Scales::e8m0)
                    return each([&](Affine& a, Header header, int at) {
                        a.scale = permute(load_at<uint16_t>(header, at), 0, 0x1404);
                    });
                each([&](Affine& a, Header header, int at) {
                    a.scale = mul2(e4m3_pair(load_at<uint16_t>(header, at), 0, 1), kTwoTo14);
                });
            } else if (kBits < 8 && format.scales == Scales::two_level) {
                two_level_scales(format, lane, each);
            } else {
                plain_scales(format, each);
            }
        }
    }

    static KERF_INLINE void k_tile(const uint8_t* codes, int lane, Affine affine, Fragment& out) {
        if constexpr (kFloat) {
            load_floats(codes, lane, out);
        } else {
            uint32_t words[kBits];
            load_codes(codes, lane, words);
            const Half2 sixteenth = mul2(affine.scale, both_halves(0x2c00));
            KERF_UNROLL
            for (int r = 0; r < 2; ++r) {
                KERF_UNROLL
                for (int p = 0; p < 8; ++p) {
                    // The high nibbles of int4 stay where they are, 16 times too large, which spares them a shift.
                    const Half2 scale = broadcast(C == Codes::int4 && p / 2 % 2 ? sixteenth : affine.scale, r);
                    const Half2 code = code_pair(words, 4 * r + p / 2, p % 2);
                    out.pair[r][p] = kHasOffset ? fma2(code, scale, broadcast(affine.offset, r)) : mul2(code, scale);
                }
            }
        }
    }

    // The codes alone, for a kernel that scales its sums instead. Pairs 2, 3, 6 and 7 are kExcess times too large.
    static constexpr int kExcess = C == Codes::int4 ? 16 : 1;
    static KERF_INLINE void codes_only(const uint8_t* codes, int lane, Fragment& out) {
        uint32_t words[kBits];
        load_codes(codes, lane, words);
        KERF_UNROLL
        for (int i = 0; i < 16; ++i) out.pair[i / 8][i % 8] = code_pair(words, i / 2, i % 2);
    }

    // The codes as signed bytes, for the integer tensor cores: quads 0 to 3 of row g, and then those of row g + 8. A
    // weight is its byte times its scale times kSignedUnit, plus a sixteenth of its signed offset.
    static constexpr float kSignedUnit = C == Codes::e2m1 ? 0x1p-15F
                                         : is_integer(C)  ? 0x1p-32F * (1 << kBits % 16)
                                                          : 0x1p-24F;
    static KERF_INLINE void signed_codes(const uint8_t* codes, int lane, uint32_t (&quads)[8]) {
        uint32_t words[kBits];
        load_codes(codes, lane, words);
        KERF_UNROLL
        for (int quad = 0; quad < 8; ++quad) quads[quad] = signed_quad(words, quad);
    }

    static KERF_INLINE Half2 signed_offset(Affine affine) {
        constexpr Half2 kMidpoint = kMinusMidpoint ^ both_halves(0x8000), kSixteen = both_halves(0x4c00);
        return mul2(fma2(affine.scale, kMidpoint, affine.offset), kSixteen);
    }

private:
    using Header = const uint8_t*;

    static constexpr Half2 kTwoTo14 = both_halves(0x7400), kMinus1152 = both_halves(0xe480);
    static constexpr Half2 kMinusMidpoint = (0x8000U | (C == Codes::iq4 ? 128 : 1 << (kBits - 1) % 8)) * 0x10001;

    template <class Each>
    static KERF_INLINE void plain_scales(const Format& format, Each each) {
        if (format.scales == Scales::f16) {
            each([&](Affine& a, Header header, int at) { a.scale = load_at<Half2>(header, at); });
        } else if (format.scales == Scales::f32) {
            each([&](Affine& a, Header header, int at) {
                a.scale = pack2(load_at<float>(header, 2 * at), load_at<float>(header, 2 * at + 1));
            });
        } else {
            each([&](Affine& a, Header, int) { a.scale = kTwoTo14; });
        }
        if constexpr (kHasOffset) {
            if (format.offsets == Offsets::none) {
                each([&](Affine& a, Header, int) { a.offset = mul2(a.scale, kMinusMidpoint); });
            } else if (format.offsets == Offsets::zero_point) {
                each([&](Affine& a, Header header, int at) {
                    a.offset = mul2(a.scale, permute(load_at<uint16_t>(header + format.offsets_at, at), 0x80, 0x4140));
                });
            } else {
                each([&](Affine& a, Header header, int at) {
                    a.offset = mul2(load_at<Half2>(header + format.offsets_at, at), both_halves(1));
                });
            }
        }
    }

    // Signed sub-scales are stored plus 128, hence 1152.
    template <class Each>
    static KERF_INLINE void two_level_scales(const Format& format, int lane, Each each) {
        if constexpr (C == Codes::int2 || C == Codes::int4 || C == Codes::int5) {
            each([&](Affine& a, Header header, int at) {
                const Header subs = header + format.offsets_at;
                const Half2 scale = load_at<Half2>(header, lane / 4), minimum = load_at<Half2>(header, 8 + lane / 4);
                constexpr Half2 mask = both_halves(C == Codes::int2 ? 0xf : 0xff);
                const uint32_t word =
                    C == Codes::int2 ? permute(load_at<uint16_t>(subs, at), 0, 0x4140) : load_at<uint32_t>(subs, at);
                a.scale = mul2(add2((word & mask) | k1024, kMinus1024), scale);
                a.offset = mul2(C == Codes::int2 ? word >> 4 & mask : permute(word, 0, 0x4341), minimum);
            });
        } else {
            each([&](Affine& a, Header header, int at) {
                const Half2 sub = permute(load_at<uint16_t>(header + format.offsets_at, at), 0x64, 0x4140);
                a.scale = mul2(add2(sub, kMinus1152), load_at<Half2>(header, lane / 4));
                a.offset = mul2(a.scale, kMinusMidpoint);
            });
        }
    }

    template <int N>
    static KERF_INLINE void load_plane(const uint8_t* plane, int lane, uint32_t* words) {
        const auto loaded = load_at<Words<N>>(plane, lane);
        KERF_UNROLL
        for (int i = 0; i < N; ++i) words[i] = loaded.word[i];
    }

    // A K-tile is one or two planes, each [32 lanes][1, 2 or 4 words], so that every load is aligned and coalesced.
    static KERF_INLINE void load_codes(const uint8_t* codes, int lane, uint32_t* words) {
        constexpr int first = kBits < 4 ? 2 : 4;
        load_plane<first>(codes, lane, words);
        if constexpr (kBits > first) load_plane<kBits - first>(codes + 128 * first, lane, words + first);
    }

    // A quad is four neighbouring columns, a byte each; a lane has eight. An n-bit plane holds 8 / n of them in a word.
    template <int N>
    static KERF_INLINE uint32_t quad_bits(const uint32_t* plane, int quad) {
        return plane[quad * N / 8] >> quad * N % 8 & 0x01010101U * ((1 << N) - 1);
    }

    // Columns (0, 2) of a quad, or (1, 3) if `odd`.
    static KERF_INLINE Half2 code_pair(const uint32_t* words, int quad, int odd) {
        const auto spread = [&](uint32_t bytes, int second) {
            return second ? permute(bytes, 0, 0x4341) : bytes & both_halves(0xff);
        };
        if constexpr (C == Codes::int4) {
            return words[quad / 2] >> 8 * odd & both_halves(quad % 2 ? 0xf0 : 0x0f);
        } else if constexpr (C == Codes::e2m1) {
            // An even quad has its sign in bit 7 and its magnitude in bits 3..1; an odd one in bits 0 and 6..4.
            const uint32_t word = words[quad / 2];
            const uint32_t bytes = quad % 2 ? select_bits(0x80808080, word << 7, word >> 3) : word;
            return bytes << 8 * (1 - odd) & both_halves(0x8e00);
        } else if constexpr (C == Codes::iq4) {
            const uint32_t word = words[quad / 2];
            return spread(permute(look_up(word), look_up(word >> 16), odd ? 0x7632 : 0x5410), quad % 2);
        } else if constexpr (C == Codes::e4m3) {
            return e4m3_pair(words[quad], odd, odd + 2);
        } else {
            return spread(integer_quad(words, quad), odd);
        }
    }

    static KERF_INLINE uint32_t integer_quad(const uint32_t* words, int quad) {
        if constexpr (kBits == 2 || kBits == 4 || kBits == 8) {
            return quad_bits<kBits>(words, quad);
        } else {
            constexpr int low = kBits < 4 ? 2 : 4;
            return quad_bits<low>(words, quad) | quad_bits<kBits - low>(words + low, quad) << low;
        }
    }

    static KERF_INLINE uint32_t signed_quad(const uint32_t* words, int quad) {
        constexpr uint32_t kSigns = 0x80808080;
        const uint32_t word = words[quad * kBits / 8], own_bytes = quad % 2 ? 0x7531 : 0x6420;
        if constexpr (C == Codes::iq4) {
            return permute(look_up(word), look_up(word >> 16), own_bytes) ^ kSigns;
        } else if constexpr (C == Codes::e2m1) {
            constexpr uint32_t kSmall = 0x03020100, kLarge = 0x0c080604;  // twice the magnitudes
            const uint32_t indices = select_bits(0x70707070, word, word >> 1) & 0x77777777;
            const uint32_t sizes =
                permute(permute(kSmall, kLarge, indices), permute(kSmall, kLarge, indices >> 16), own_bytes);
            const uint32_t negative = permute(quad % 2 ? word << 7 : word, 0, 0xba98);
            return select_bits(negative, (kSigns - sizes) ^ kSigns, sizes);
        } else {
            // At the top of its byte, a code less its midpoint is the code with its first bit flipped.
            if (kBits == 4) return flip_masked(quad % 2 ? word : word << 4, 0xf0f0f0f0, kSigns);
            return integer_quad(words, quad) << (8 - kBits) ^ kSigns;
        }
    }

    static constexpr uint32_t table_word(int first) {
        uint32_t word = 0;
        for (int i = 0; i < 4; ++i) word |= static_cast<uint32_t>(kIq4Values[first + i] + 128) << 8 * i;
        return word;
    }

    // kIq4Values + 128 for the four low nibbles, a byte each.
    static KERF_INLINE uint32_t look_up(uint32_t nibbles) {
        constexpr uint32_t a = table_word(0), b = table_word(4), c = table_word(8), d = table_word(12);
        return permute(permute(a, b, nibbles & 0x7777), permute(c, d, nibbles & 0x7777),
                       0x3210 | (nibbles >> 1 & 0x4444));
    }

    // Floats are stored in operand order, as planes of four words.
    static KERF_INLINE void load_floats(const uint8_t* codes, int lane, Fragment& out) {
        struct alignas(16) Floats {
            float value[4];
        };
        KERF_UNROLL
        for (int plane = 0; plane < kBits / 4; ++plane) {
            if constexpr (C == Codes::f16) {
                load_plane<4>(codes + 512 * plane, lane, &out.pair[plane / 2][plane % 2 * 4]);
            } else {
                const auto floats = load_at<Floats>(codes + 512 * plane, lane);
                out.pair[plane / 4][plane % 4 * 2] = pack2(floats.value[0], floats.value[1]);
                out.pair[plane / 4][plane % 4 * 2 + 1] = pack2(floats.value[2], floats.value[3]);
            }
        }
    }
};

// Calls `use(the format's dequantizer)`. The choice is uniform over a warp and is made once per panel or K-tile, so one
// kernel serves every type, and a launch may mix them.
template <class Tables, class Use>
KERF_INLINE void with_dequantizer(const Format& format, const Tables& tables, Use use) {
    const Codes codes = format.codes;
    if (codes == Codes::int4) return use(Dequantizer<Codes::int4>{});
    switch (codes) {
        case Codes::f32: return use(Dequantizer<Codes::f32>{});
        case Codes::int2: return use(Dequantizer<Codes::int2>{});
        case Codes::int3: return use(Dequantizer<Codes::int3>{});
        case Codes::int5: return use(Dequantizer<Codes::int5>{});
        case Codes::int6: return use(Dequantizer<Codes::int6>{});
        case Codes::int8: return use(Dequantizer<Codes::int8>{});
        case Codes::e2m1: return use(Dequantizer<Codes::e2m1>{});
        case Codes::iq4: return use(Dequantizer<Codes::iq4>{});
        case Codes::e4m3: return use(Dequantizer<Codes::e4m3>{});
        case Codes::f16: return use(Dequantizer<Codes::f16>{});
        case Codes::iq3_xxs:
        case Codes::iq3_s: return use(GridDequantizer<4, true, Tables>(format, tables));
        case Codes::iq2_xxs:
        case Codes::iq2_xs:
        case Codes::iq2_s: return use(GridDequantizer<8, true, Tables>(format, tables));
        default: return use(GridDequantizer<8, false, Tables>(format, tables));
    }
}

// With the tables in global memory.
template <class Use>
KERF_INLINE void with_dequantizer(const Format& format, Use use) {
    with_dequantizer(format, GlobalWords{format.grids}, use);
}

// K-tile `k_tile` of a panel, whose header and codes need not be adjacent.
KERF_INLINE void dequantize(const Format& format, const uint8_t* header, const uint8_t* codes, int k_tile, int lane,
                            Fragment& out) {
    with_dequantizer(format, [&](auto dequantizer) {
        Affine affine[1] = {};
        dequantizer.scales(format, header, k_tile, lane, affine);
        dequantizer.k_tile(codes, lane, affine[0], out);
    });
}

// K-tile `k_tile` of a whole row tile.
KERF_INLINE void dequantize(const Matrix& matrix, int tile, int k_tile, int lane, Fragment& out) {
    const Format& format = matrix.format;
    const int within = k_tile % format.panel_k_tiles;
    const uint8_t* panel = matrix.panel(tile, k_tile / format.panel_k_tiles);
    dequantize(format, panel, panel + format.header_bytes + within * format.k_tile_bytes, within, lane, out);
}

}  // namespace kerf::cuda
