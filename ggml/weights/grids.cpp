#include "ggml/weights/grids.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/numeric.h"
#include "ggml/weights/grid_data.h"

namespace kerf {
namespace {

constexpr int kFirstWithGrid = static_cast<int>(Codes::binary);

int digit_of(int number, int base, int place) {
    for (; place > 0; --place) number /= base;
    return number % base;
}

int element(Codes codes, const GridShape& shape, int index, int col) {
    const auto digit = [&](std::string_view grid, int vector) { return grid[vector * (shape.length + 1) + col] - '0'; };
    switch (codes) {
        case Codes::binary: return 2 * digit_of(index, 2, col) - 1;
        case Codes::ternary: return digit_of(index, 3, col) - 1;
        case Codes::iq1: return 8 * (digit(kIq1Grid, index % 2048) - 1) + (index < 2048 ? 1 : -1);
        case Codes::iq2_xxs: return shape.magnitudes[digit(kIq2XxsGrid, index)];
        case Codes::iq2_xs: return shape.magnitudes[digit(kIq2XsGrid, index)];
        case Codes::iq2_s: return shape.magnitudes[digit(kIq2SGrid, index)];
        case Codes::iq3_xxs: return shape.magnitudes[digit(kIq3XxsGrid, index)];
        default: return shape.magnitudes[digit(kIq3SGrid, index)];
    }
}

std::vector<uint32_t> make_vectors(Codes codes) {
    const GridShape shape = grid_shape(codes);
    std::vector<uint32_t> vectors(size_t{1} << shape.index_bits);
    for (int index = 0; index < std::ssize(vectors); ++index) {
        for (int col = 0; col < shape.length; ++col) {
            const int value = element(codes, shape, index, col);
            const auto place = std::ranges::find(shape.magnitudes, std::abs(value)) - shape.magnitudes;
            vectors[index] |= static_cast<uint32_t>(place + (value < 0 ? 8 : 0)) << 4 * col;
        }
    }
    return vectors;
}

}  // namespace

std::span<const uint32_t> grid_vectors(Codes codes) {
    static const auto grids = [] {
        std::array<std::vector<uint32_t>, static_cast<int>(kLastCodes) + 1 - kFirstWithGrid> all;
        for (size_t i = 0; i < all.size(); ++i) all[i] = make_vectors(static_cast<Codes>(kFirstWithGrid + i));
        return all;
    }();
    return grids.at(static_cast<int>(codes) - kFirstWithGrid);
}

void decode_octets(Codes codes, const uint8_t* octets, int cols, float* out) {
    const GridShape shape = grid_shape(codes);
    const std::span<const uint32_t> vectors = grid_vectors(codes);
    float values[16];
    for (int i = 0; i < 16; ++i) values[i] = static_cast<float>(shape.magnitudes[i % 8] * (i < 8 ? 1 : -1));
    for (int first = 0; first < cols; first += kOctetCols) {
        const auto octet = load_unaligned<GridOctet>(octets + first);
        const uint32_t nibbles = vectors[octet.indices[0]] | (shape.length == 4 ? vectors[octet.indices[1]] << 16 : 0);
        for (int i = 0; i < kOctetCols; ++i)
            out[first + i] = values[(nibbles >> 4 * i & 15) ^ (octet.signs >> i & 1) << 3];
    }
}

}  // namespace kerf
