// The grids as the GPU's dequantizer looks them up. All tables lie in one block of memory, those that published files
// mix next to each other, so that a GEMV copies one short range to shared memory.
//
// A table has 16 bytes that begin with GridShape::magnitudes, and then a word for each value of an index:
//   vectors of 4 columns   a magnitude in each byte
//   vectors of 8 columns   nibble i has the place of column i's magnitude. The top bit of byte i is the sign of column
//                          i, and bit 3 that of column 4 + i
#pragma once

#include <span>

#include "ggml/cuda/weights/format.h"

namespace kerf::cuda {

std::span<const uint8_t> grid_tables();

// Some of those bytes.
struct TableRange {
    int begin = 0, end = 0;

    // Widens the range to the table of `codes`, if they have one.
    void include(Codes codes);
};

}  // namespace kerf::cuda
