// Grids: the tables of vectors that the codes of GGUF's IQ1, IQ2 and IQ3 types index.
//
// IQ1's file format has 2,048 vectors of -1, 0 and 1, to which a further bit adds 1/8 or -1/8. Here that bit is the top
// one of the index, and the 4,096 vectors are in eighths.
#pragma once

#include <span>

#include "ggml/weights/weight_type.h"

namespace kerf {

constexpr int kOctetCols = 8;

// Eight columns of grid codes, which take their eight bytes of WeightRows::codes.
struct GridOctet {
    uint16_t indices[2];  // the second is for vectors of four columns, and otherwise zero
    uint32_t signs;       // bit i negates column i; zero unless GridShape::has_signs

    // The signs of the first or the second four columns, each in the lowest bit of a byte.
    uint32_t sign_bytes(int quad) const { return (signs >> 4 * quad & 15) * 0x00204081 & 0x01010101; }
};
static_assert(sizeof(GridOctet) == kOctetCols);

// A vector for each value of an index. Nibble i is column i: a place in GridShape::magnitudes, plus 8 if negative.
// The index of binary or ternary codes is the number whose digits they are, with the first column lowest.
std::span<const uint32_t> grid_vectors(Codes codes);

// The values of `cols` columns of GridOctets.
void decode_octets(Codes codes, const uint8_t* octets, int cols, float* out);

}  // namespace kerf
