// Codes of a few bits, packed into little-endian 32-bit words from the lowest bit up.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/numeric.h"
#include "quant/tensor.h"

namespace kerf {

struct Packing {
    int bits = 4;
    bool padded = false;  // no code straddles two words; the bits left over in each are unused

    int64_t words(int64_t codes) const { return padded ? ceil_div(codes, 32 / bits) : ceil_div(codes * bits, 32); }

    // Code `index` of the words that `word(i)` gives.
    template <class Word>
    uint8_t code(size_t index, const Word& word) const {
        const size_t per_word = padded ? 32 / bits : 0;
        const size_t position = padded ? index / per_word * 32 + index % per_word * bits : index * bits;
        const int shift = position % 32;
        uint32_t value = word(position / 32) >> shift;
        if (shift + bits > 32) value |= word(position / 32 + 1) << (32 - shift);
        return static_cast<uint8_t>(value & ((1U << bits) - 1));
    }

    // Unpacks `rows` rows of `count` codes, which begin `row_bytes` apart, to a byte each.
    void unpack(const uint8_t* in, size_t row_bytes, size_t rows, size_t count, uint8_t* out) const;
};

inline uint32_t word_at(std::span<const uint8_t> words, size_t index) {
    return load_unaligned<uint32_t>(&words[4 * index]);
}

}  // namespace kerf
