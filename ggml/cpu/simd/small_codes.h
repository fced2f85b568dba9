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

    KERF_INLINE explicit TernaryDecoder(const uint8_t* block) : narrow_lines_(block + kLineBytes) {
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

// From a column of a grid's vector, as Matrix::grid has it, to its value plus `bias`.
constexpr Table table_of(const GridShape& shape, int sign_bit, int bias) {
    const int negative = 1 << sign_bit;
    Table table{};
    for (int i = 0; i < 2 * negative; ++i)
        table.bytes[i] = static_cast<uint8_t>(bias + shape.magnitudes[i % negative] * (i < negative ? 1 : -1));
    return table;
}

// The indices of a block of grid codes. Those of 8 bits are read in place, and wider ones are first stored in 16.
template <Codes Kind>
class GridIndices {
    using Block = GridBlock<Kind>;

public:
    KERF_INLINE void widen(const uint8_t* block) {
        if constexpr (Block::kHighBits > 0) {
            constexpr uint32_t kLowMask = 0x00ff00ff, kHighMask = 0x01000100U * ((1U << Block::kHighBits) - 1);
            KERF_UNROLL
            for (int line = 0; line < Block::kIndexLines; ++line) {
                const uint8_t* high_line = block + Block::kHighAt + line * Block::kHighLineBytes;
                KERF_UNROLL
                for (int v = 0; v < kStripVectors; ++v) {
                    const auto low = load<Words>(block + line * kLineBytes + v * sizeof(Words));
                    const Words high = shared_words<narrow_words(Block::kHighBits), Block::kHighBits>(high_line, v);
                    store(wide_[line][0][v], (low & kLowMask) | (high << 8 & kHighMask));
                    store(wide_[line][1][v], (low >> 8 & kLowMask) | (high & kHighMask));
                }
            }
        }
    }

    KERF_INLINE Words entries(const uint32_t* grid, const uint8_t* block, int line, int octet, int vector) const {
        if constexpr (Block::kHighBits > 0) return gather<uint16_t>(grid, wide_[line][octet % 2][vector], octet / 2);
        return gather<uint8_t>(grid, block + line * kLineBytes + vector * sizeof(Words), octet);
    }

private:
    alignas(kLineBytes) uint8_t wide_[Block::kIndexLines][2][kStripVectors][sizeof(Words)];  // even octets, then odd
};

// Each lane looks up its row's vectors and adds their signs, which leaves codes for a table of 16 values.
template <Codes Kind>
class GridDecoder {
    using Block = GridBlock<Kind>;

public:
    static constexpr int kMidpoint = 0, kBias = largest_magnitude_of(Block::kShape), kRun = dot_run(2 * kBias);
    static constexpr int kBlockBytes = block_bytes(Kind);
    static constexpr float kUnit = 1;

    KERF_INLINE GridDecoder(const uint32_t* grid, const uint8_t* block, const GridIndices<Kind>& indices)
        : grid_(grid), block_(block), indices_(indices) {
        if constexpr (Block::kIndexLines == 1) {
            KERF_UNROLL
            for (int i = 0; i < kOctets; ++i) {
                KERF_UNROLL
                for (int v = 0; v < kStripVectors; ++v)
                    octets_[i][v] = indices.entries(grid, block, 0, i, v) | signs(i, 0x11111111, v);
            }
        }
    }

    KERF_INLINE Words codes(int quad, int vector) const {
        const int octet = quad / 2, half = quad % 2;
        if constexpr (Block::kIndexLines == 2) {
            const Words magnitudes = indices_.entries(grid_, block_, half, octet, vector);
            return look_up(kTable.bytes, magnitudes | signs(octet + 4 * half, 0x01010101, vector));
        }
        const Words nibbles = octets_[octet][vector] >> 4 * half;  // the top bit of each is clear
        return look_up(kTable.bytes, kLookUpMasks ? nibbles : nibbles & 0x0f0f0f0fU);
    }

private:
    static constexpr int kOctets = kBlockQuads / 2, kSignBit = grid_sign_bit(Kind);
    static constexpr Table kTable = table_of(Block::kShape, kSignBit, kBias);

    // Moves the sign line's bits `mask << bit` to `mask << kSignBit`.
    KERF_INLINE Words signs(int bit, uint32_t mask, int vector) const {
        if constexpr (!Block::kHasSigns) return Words{};
        const auto line = load<Words>(block_ + Block::kSignsAt + vector * sizeof(Words));
        return (bit < kSignBit ? line << (kSignBit - bit) : line >> (bit - kSignBit)) & mask << kSignBit;
    }

    const uint32_t* grid_;
    const uint8_t* block_;
    const GridIndices<Kind>& indices_;
    Words octets_[kOctets][kStripVectors];  // only for vectors of 8 columns, of which two quads each take a nibble
};

// Makes the decoder of a block in two steps, so that a caller can put other work between them: a load that closely
// follows a wider store has to wait for it. Only grids have anything to store.
template <class Decoder>
struct BlockReader {
    KERF_INLINE void prepare(const uint8_t* /*block*/) {}
    KERF_INLINE Decoder decoder(const Matrix& /*matrix*/, const uint8_t* block) const { return Decoder{block}; }
};

template <Codes Kind>
struct BlockReader<GridDecoder<Kind>> {
    GridIndices<Kind> indices;

    KERF_INLINE void prepare(const uint8_t* block) { indices.widen(block); }
    KERF_INLINE GridDecoder<Kind> decoder(const Matrix& matrix, const uint8_t* block) const {
        return {matrix.grid, block, indices};
    }
};

}  // namespace
}  // namespace kerf::cpu
