#include "ggml/cuda/weights/grid_tables.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "ggml/weights/grids.h"

namespace kerf::cuda {
namespace {

constexpr Codes kOrder[] = {Codes::iq3_s, Codes::iq3_xxs, Codes::iq2_xxs, Codes::iq2_xs,
                            Codes::iq2_s, Codes::iq1,     Codes::binary,  Codes::ternary};

int table_bytes(Codes codes) { return kMagnitudeBytes + (4 << grid_shape(codes).index_bits); }

uint32_t entry_of(const GridShape& shape, uint32_t vector) {
    uint32_t entry = 0;
    for (int col = 0; col < shape.length; ++col) {
        const uint32_t place = vector >> 4 * col & 7, negative = vector >> (4 * col + 3) & 1;
        entry |= shape.length == 4 ? shape.magnitudes[place] << 8 * col
                                   : place << 4 * col | negative << (col % 4 * 8 + (col < 4 ? 7 : 3));
    }
    return entry;
}

std::vector<uint8_t> make_tables() {
    std::vector<uint8_t> tables;
    for (const Codes codes : kOrder) {
        const GridShape shape = grid_shape(codes);
        size_t at = tables.size();
        tables.resize(at + table_bytes(codes));
        std::memcpy(&tables[at], shape.magnitudes, sizeof shape.magnitudes);
        at += kMagnitudeBytes;
        for (const uint32_t vector : grid_vectors(codes)) {
            const uint32_t entry = entry_of(shape, vector);
            std::memcpy(&tables[at], &entry, sizeof entry);
            at += sizeof entry;
        }
    }
    return tables;
}

}  // namespace

std::span<const uint8_t> grid_tables() {
    static const std::vector<uint8_t> tables = make_tables();
    return tables;
}

void TableRange::include(Codes codes) {
    if (!has_table(codes)) return;
    int at = 0;
    for (const Codes* before = kOrder; *before != codes; ++before) at += table_bytes(*before);
    begin = end == 0 ? at : std::min(begin, at);
    end = std::max(end, at + table_bytes(codes));
}

}  // namespace kerf::cuda
