// Coders, each of which moves one row's 32 codes between a block (layout.h) and the form that WeightRows has.
#pragma once

#include <array>

#include "base/numeric.h"
#include "ggml/cpu/layout.h"
#include "ggml/weights/grids.h"

namespace kerf::cpu {

// One row's place in a field of a strip.
template <class T>
void put(uint8_t* field, int lane, T value) {
    std::memcpy(field + lane * sizeof value, &value, sizeof value);
}

template <class T>
T get(const uint8_t* field, int lane) {
    return load_unaligned<T>(field + lane * sizeof(T));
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

// The line must have been zero.
template <int Bits>
void put_narrow(uint8_t* line, int lane, uint32_t bytes) {
    constexpr int kWords = narrow_words(Bits);
    put(line, lane % kWords, get<uint32_t>(line, lane % kWords) | bytes << lane / kWords * Bits);
}

template <int Bits>
uint32_t get_narrow(const uint8_t* line, int lane) {
    constexpr int kWords = narrow_words(Bits);
    return get<uint32_t>(line, lane % kWords) >> lane / kWords * Bits & kPlaneMask<Bits>;
}

template <Codes Kind>
struct PlaneCoder {
    static constexpr int kCodeBytes = 1, kLow = low_bits(Kind), kHigh = high_bits(Kind);

    static Quads flipped(Quads quads) {
        if constexpr (Kind == Codes::int8)
            for (uint32_t& quad : quads) quad ^= kTopBits;
        return quads;
    }

    static void encode(const uint8_t* codes, uint8_t* block, int lane) {
        const Quads quads = flipped(load_unaligned<Quads>(codes));
        put_plane<kLow>(quads, 0, block, lane);
        if constexpr (kHigh != 0) put_plane<kHigh>(quads, kLow, block + kLow * kLineBytes, lane);
    }
    static void decode(const uint8_t* block, int lane, uint8_t* codes) {
        Quads quads{};
        get_plane<kLow>(block, lane, 0, quads);
        if constexpr (kHigh != 0) get_plane<kHigh>(block + kLow * kLineBytes, lane, kLow, quads);
        put(codes, 0, flipped(quads));
    }
};

// Four quads take 9 vector operations to unpack from this form, and 17 from planes of 4 and 2 bits.
struct SixBitCoder {
    static constexpr int kCodeBytes = 1;

    static constexpr uint32_t mix(uint32_t a, uint32_t b, uint32_t c) {
        return (a >> 2 ^ b >> 4 ^ c >> 6) & kPlaneMask<6>;
    }

    static void encode(const uint8_t* codes, uint8_t* block, int lane) {
        const auto quads = load_unaligned<Quads>(codes);
        for (int first = 0; first < kBlockQuads; first += 4, block += 3 * kLineBytes) {
            // The top bits of each line decide two bits of the mix, so they can cancel what the low bits put there.
            const uint32_t tops = quads[first + 3] ^ mix(quads[first], quads[first + 1], quads[first + 2]);
            for (int i = 0; i < 3; ++i)
                put(block + i * kLineBytes, lane, quads[first + i] | (tops << 2 * (i + 1) & ~kPlaneMask<6>));
        }
    }
    static void decode(const uint8_t* block, int lane, uint8_t* codes) {
        for (int first = 0; first < kBlockQuads; first += 4, block += 3 * kLineBytes) {
            const auto line = [&](int i) { return get<uint32_t>(block + i * kLineBytes, lane); };
            for (int i = 0; i < 3; ++i) put(codes, first + i, line(i) & kPlaneMask<6>);
            put(codes, first + 3, mix(line(0), line(1), line(2)));
        }
    }
};

struct TernaryCoder {
    static constexpr int kCodeBytes = 1;

    static constexpr int narrow_line_at(int quad) {
        return kLineBytes + (quad - kTernaryDigits) * narrow_line_bytes(2);
    }

    static void encode(const uint8_t* codes, uint8_t* block, int lane) {
        const auto quads = load_unaligned<Quads>(codes);
        uint32_t numbers = 0;  // four of them, each below 3^5
        for (int quad = 0; quad < kTernaryDigits; ++quad) numbers = 3 * numbers + quads[quad];
        for (int i = 0; i < kQuadCols; ++i)
            block[lane * kQuadCols + i] = ceil_div((numbers >> 8 * i & 255) * 256, 243U) ^ 0x80;
        for (int quad = kTernaryDigits; quad < kBlockQuads; ++quad)
            put_narrow<2>(block + narrow_line_at(quad), lane, quads[quad]);
    }
    static void decode(const uint8_t* block, int lane, uint8_t* codes) {
        for (int i = 0; i < kQuadCols; ++i) {
            int fraction = block[lane * kQuadCols + i] ^ 0x80;
            for (int quad = 0; quad < kTernaryDigits; ++quad, fraction = 3 * fraction % 256)
                codes[quad * kQuadCols + i] = 3 * fraction / 256;
        }
        for (int quad = kTernaryDigits; quad < kBlockQuads; ++quad)
            put(codes, quad, get_narrow<2>(block + narrow_line_at(quad), lane));
    }
};

template <Codes Kind>
struct GridCoder {
    using Block = GridBlock<Kind>;
    static constexpr int kCodeBytes = 1, kOctets = kBlockCols / kOctetCols;

    static constexpr int high_at(int line) { return Block::kHighAt + line * Block::kHighLineBytes; }

    static void encode(const uint8_t* codes, uint8_t* block, int lane) {
        const auto octets = load_unaligned<std::array<GridOctet, kOctets>>(codes);
        for (int line = 0; line < Block::kIndexLines; ++line) {
            uint32_t low = 0, high = 0;
            for (int i = 0; i < kOctets; ++i) {
                low |= (octets[i].indices[line] & 255U) << 8 * i;
                high |= octets[i].indices[line] / 256U << 8 * i;
            }
            put(block + line * kLineBytes, lane, low);
            if constexpr (Block::kHighBits > 0) put_narrow<Block::kHighBits>(block + high_at(line), lane, high);
        }
        if constexpr (Block::kHasSigns) {
            uint32_t signs = 0;
            for (int i = 0; i < kOctets; ++i) signs |= (octets[i].sign_bytes(0) | octets[i].sign_bytes(1) << 4) << i;
            put(block + Block::kSignsAt, lane, signs);
        }
    }
    static void decode(const uint8_t* block, int lane, uint8_t* codes) {
        std::array<GridOctet, kOctets> octets{};
        for (int line = 0; line < Block::kIndexLines; ++line) {
            uint32_t high = 0;
            if constexpr (Block::kHighBits > 0) high = get_narrow<Block::kHighBits>(block + high_at(line), lane);
            for (int i = 0; i < kOctets; ++i)
                octets[i].indices[line] = block[line * kLineBytes + lane * kQuadCols + i] | (high >> 8 * i & 255) << 8;
        }
        if constexpr (Block::kHasSigns) {
            const auto signs = get<uint32_t>(block + Block::kSignsAt, lane);
            for (int i = 0; i < kOctets; ++i)
                for (int col = 0; col < kOctetCols; ++col)
                    octets[i].signs |= (signs >> (col % 4 * 8 + col / 4 * 4 + i) & 1) << col;
        }
        std::memcpy(codes, &octets, sizeof octets);
    }
};

// A row's `Columns` neighbouring codes stay together, as one T.
template <class T, int Columns = 1>
struct ColumnCoder {
    static constexpr int kCodeBytes = sizeof(T) / Columns;

    static void encode(const uint8_t* codes, uint8_t* block, int lane) {
        for (int col = 0; col < kBlockCols / Columns; ++col) put(block, col * kStripRows + lane, get<T>(codes, col));
    }
    static void decode(const uint8_t* block, int lane, uint8_t* codes) {
        for (int col = 0; col < kBlockCols / Columns; ++col) put(codes, col, get<T>(block, col * kStripRows + lane));
    }
};

template <class Action>
void with_coder(Codes codes, Action action) {
    switch (codes) {
        case Codes::f32: return action(ColumnCoder<uint32_t>{});
        case Codes::f16: return action(ColumnCoder<uint16_t>{});
        case Codes::bf16: return action(ColumnCoder<uint32_t, 2>{});
        case Codes::e4m3: return action(ColumnCoder<uint8_t>{});
        case Codes::int2: return action(PlaneCoder<Codes::int2>{});
        case Codes::int3: return action(PlaneCoder<Codes::int3>{});
        case Codes::int5: return action(PlaneCoder<Codes::int5>{});
        case Codes::int6: return action(SixBitCoder{});
        case Codes::int8: return action(PlaneCoder<Codes::int8>{});
        case Codes::binary: return action(PlaneCoder<Codes::binary>{});
        case Codes::ternary: return action(TernaryCoder{});
        case Codes::iq1: return action(GridCoder<Codes::iq1>{});
        case Codes::iq2_xxs: return action(GridCoder<Codes::iq2_xxs>{});
        case Codes::iq2_xs: return action(GridCoder<Codes::iq2_xs>{});
        case Codes::iq2_s: return action(GridCoder<Codes::iq2_s>{});
        case Codes::iq3_xxs: return action(GridCoder<Codes::iq3_xxs>{});
        case Codes::iq3_s: return action(GridCoder<Codes::iq3_s>{});
        default: return action(PlaneCoder<Codes::int4>{});
    }
}

}  // namespace kerf::cpu
