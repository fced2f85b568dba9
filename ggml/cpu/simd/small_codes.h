// The decoders of blocks whose codes do not lie in bit planes: ternary and grid codes. decode.h says what they give.
#pragma once

#include "ggml/cpu/simd/decode.h"

namespace kerf::cpu {
namespace {

template <int Bits>
KERF_INLINE Words narrow_line(const uint8_t* line, int vector) {
    constexpr int kWords = narrow_words(Bits);
    return shared_words<kWords, Bits>(line, vector) & 0x01010101U * ((1U << Bits) - 1);
}

class TernaryDecoder {
public:
    static constexpr int kMidpoint = 0, kBias = 1, kRun = dot_run(2), kBlockBytes = block_bytes(Codes::ternary);
    static constexpr float kUnit = 1;

    KERF_INLINE TernaryDecoder(const Matrix& /*matrix*/, const uint8_t* block) : narrow_lines_(block + kLineBytes) {
        KERF_UNROLL
        for (int v = 0; v < kStripVectors; ++v) {
            fractions_[0][v] = load<Bytes>(block + v * sizeof(Bytes));
            // Tripling a fraction drops its first digit, and keeps the 128 that was added to it.
            KERF_UNROLL
            for (int digit = 1; digit < kTernaryDigits; ++digit) fractions_[digit][v] = fractions_[digit - 1][v] * 3;
        }
    }

    KERF_INLINE Words codes(int quad, int vector) const {
        constexpr int kNarrowBytes = narrow_line_bytes(2);
        if (quad >= kTernaryDigits)
            return narrow_line<2>(narrow_lines_ + (quad - kTernaryDigits) * kNarrowBytes, vector);
        const auto fraction = SignedBytes(fractions_[quad][vector]);
        return Words(-(fraction > 256 / 3 - 128) - (fraction > 512 / 3 - 128));  // true is -1
    }

private:
    using Bytes [[gnu::vector_size(KERF_VECTOR_BYTES)]] = uint8_t;
    using SignedBytes [[gnu::vector_size(KERF_VECTOR_BYTES)]] = int8_t;

    const uint8_t* narrow_lines_;
    Bytes fractions_[kTernaryDigits][kStripVectors];
};

constexpr int largest_magnitude_of(const GridShape& shape) {
    int largest = 0;
    for (const int magnitude : shape.magnitudes) largest = magnitude > largest ? magnitude : largest;  // NOLINT(*char*)
    return largest;
}

// From a nibble of a grid's vector to its value plus `bias`.
constexpr Table table_of(const GridShape& shape, int bias) {
    Table table{};
    for (int i = 0; i < 16; ++i)
        table.bytes[i] = static_cast<uint8_t>(bias + shape.magnitudes[i % 8] * (i < 8 ? 1 : -1));
    return table;
}

// Each lane looks up its row's vectors, which leaves a plane of 4-bit codes for a table of 16 values.
template <Codes Kind>
class GridDecoder {
    using Block = GridBlock<Kind>;

public:
    static constexpr int kMidpoint = 0, kBias = largest_magnitude_of(Block::kShape), kRun = dot_run(2 * kBias);
    static constexpr int kBlockBytes = block_bytes(Kind);
    static constexpr float kUnit = 1;

    KERF_INLINE GridDecoder(const Matrix& matrix, const uint8_t* block) {
        KERF_UNROLL
        for (int v = 0; v < kStripVectors; ++v) {
            Words vectors[Block::kIndexLines][kOctets];
            KERF_UNROLL
            for (int line = 0; line < Block::kIndexLines; ++line) {
                const auto low = load<Words>(block + line * kLineBytes + v * sizeof(Words));
                Words high{};
                if constexpr (Block::kHighBits > 0)
                    high = narrow_line<Block::kHighBits>(block + Block::kHighAt + line * Block::kHighLineBytes, v);
                constexpr uint32_t kEven = 0x00ff00ff;
                gather_pairs(matrix.grid, (low & kEven) | (high << 8 & ~kEven), vectors[line][0], vectors[line][2]);
                gather_pairs(matrix.grid, (low >> 8 & kEven) | (high & ~kEven), vectors[line][1], vectors[line][3]);
            }
            KERF_UNROLL
            for (int i = 0; i < kOctets; ++i) {
                Words& nibbles = nibbles_[i][v] = vectors[0][i];
                if constexpr (Block::kIndexLines == 2) nibbles |= vectors[1][i] << 4;
                if constexpr (Block::kHasSigns)
                    nibbles |= load<Words>(block + Block::kSignsAt + v * sizeof(Words)) << (3 - i) & 0x88888888U;
            }
        }
    }

    KERF_INLINE Words codes(int quad, int vector) const {
        return look_up(kTable.bytes, nibbles_[quad / 2][vector] >> quad % 2 * 4 & 0x0f0f0f0fU);
    }

private:
    static constexpr int kOctets = kBlockQuads / 2;
    static constexpr Table kTable = table_of(Block::kShape, kBias);

    Words nibbles_[kOctets][kStripVectors];
};

}  // namespace
}  // namespace kerf::cpu
