#include "ggml/check/random_weights.h"

#include <algorithm>
#include <numeric>

#include "base/numeric.h"
#include "ggml/graph/step.h"
#include "ggml/weights/grids.h"

namespace kerf {
namespace {

float as_stored(Scales scales, float value) {
    switch (scales) {
        case Scales::bf16: return from_bf16(to_bf16(value));
        case Scales::f32: return value;
        case Scales::e8m0: return std::exp2(std::round(std::log2(std::abs(value))));
        case Scales::e4m3: return from_e4m3(to_e4m3(std::abs(value) * 2000));
        default: return from_f16(to_f16(value));
    }
}

void fill_octets(Random& random, WeightRows& rows) {
    const GridShape shape = grid_shape(rows.type.codes);
    for (size_t at = 0; at < rows.codes.size(); at += kOctetCols) {
        GridOctet octet{.signs = shape.has_signs ? static_cast<uint8_t>(random.bits()) : 0U};
        for (int i = 0; i < kOctetCols / shape.length; ++i) octet.indices[i] = random.bits() % (1 << shape.index_bits);
        std::memcpy(&rows.codes[at], &octet, sizeof octet);
    }
}

void fill_codes(Random& random, WeightRows& rows) {
    const Codes codes = rows.type.codes;
    if (is_grid(codes)) return fill_octets(random, rows);
    const int bits = code_bits(codes);
    for (size_t at = 0; at < rows.codes.size(); at += std::max(bits / 8, 1)) {
        auto code = static_cast<uint32_t>(random.bits() % (uint64_t{1} << bits));
        if (codes == Codes::ternary) code = random.between(0, 2);
        if (codes == Codes::f32) code = bits_of(random.normal());
        if (codes == Codes::f16) code = to_f16(random.normal());
        if (codes == Codes::bf16) code = to_bf16(random.normal());
        if (codes == Codes::e4m3) code = to_e4m3(random.normal() * (code % 8 ? 100 : 0.02F));
        std::memcpy(&rows.codes[at], &code, std::max(bits / 8, 1));
    }
}

class MemoryWeight : public Weight {
public:
    MemoryWeight(std::string name, WeightRows rows, std::vector<int> order, int inputs)
        : Weight(std::move(name), rows.type,
                 {rows.rows, order.empty() ? rows.cols : inputs, rows.cols, !order.empty()}),
          rows_(std::move(rows)),
          order_(std::move(order)) {}

    void read(int first, int count, WeightRows& out) const override {
        out.reset(type(), count, cols());
        out.copy_rows(rows_, first, count, 0);
    }
    std::vector<int> order() const override { return order_; }

private:
    WeightRows rows_;
    std::vector<int> order_;
};

}  // namespace

WeightPtr weight_from_rows(std::string name, WeightRows rows, std::vector<int> order, int inputs) {
    return std::make_shared<MemoryWeight>(std::move(name), std::move(rows), std::move(order), inputs);
}

uint64_t Random::bits() { return mix_bits(state_ += 0x2545f4914f6cdd1d); }

float Random::normal() {  // a sum of four uniform values is close enough
    const uint64_t word = bits();
    const auto sum = static_cast<float>((word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff) + (word >> 48));
    return (sum / 0xffff - 2) * std::sqrt(3.0F);
}

std::vector<float> Random::normals(size_t count, float deviation, float mean) {
    std::vector<float> values(count);
    for (float& value : values) value = mean + deviation * normal();
    return values;
}

ConstantPtr Random::constant(int size, float deviation, float mean) {
    return kerf::constant("constant", normals(size, deviation, mean));
}

WeightRows Random::rows(const WeightType& type, int count, int cols) {
    WeightRows made;
    made.reset(type, count, cols);
    fill_codes(*this, made);
    const int levels = 1 << std::min(code_bits(type.codes), 8), largest_sub = type.codes == Codes::int2 ? 15 : 63;
    const bool minimum = type.offsets == Offsets::minimum;
    for (float& scale : made.scales)
        scale = as_stored(type.scales, uniform(0.002F, 0.02F) * (minimum || bits() % 2 ? 1 : -1));
    for (float& m : made.minimums)
        m = as_stored(type.scales, uniform(0.001F, 0.01F) * levels * (type.scales == Scales::f16 ? -1 : 1));
    for (uint8_t& zero : made.zeros) zero = between(0, std::min(levels, 255));
    for (int8_t& sub : made.sub_scales)
        sub = static_cast<int8_t>(is_grid(type.codes) ? between(0, 31) | 1
                                  : minimum           ? between(0, largest_sub)
                                                      : between(-128, 127));
    for (uint8_t& sub : made.sub_minimums) sub = between(0, largest_sub);
    std::vector<float> row(cols);
    for (int i = 0; i < count; ++i) {
        made.dequantize(i, row.data());
        float length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0F));
        // A quantizer spreads a group over its codes. A row of a column or two that lie next to the zero point by
        // chance is left small, since magnifying it would magnify the rounding of the offset too.
        if (type.offsets == Offsets::zero_point)
            length = std::max(length, std::abs(made.scales[i * made.scales_per_row()]) * levels / 8);
        made.row_scales[i] = length > 0 ? uniform(0.7F, 1.3F) / length : 1;
    }
    return made;
}

WeightPtr Random::weight(const WeightType& type, int count, int cols) {
    return weight_from_rows(type.name(), rows(type, count, cols));
}

WeightPtr Random::reordered_weight(const WeightType& type, int count, int inputs) {
    std::vector<int> order(round_up(inputs + between(0, 40), type.scales == Scales::two_level ? kSuperGroup : 1), -1);
    std::iota(order.begin(), order.begin() + inputs, 0);
    const int cols = static_cast<int>(order.size());
    for (int i = 1; i < cols; ++i) std::swap(order[i], order[between(0, i)]);
    return weight_from_rows(type.name() + " reordered", rows(type, count, cols), order, inputs);
}

Projection Random::projection(const WeightType& type, int count, int inputs, bool bias) {
    return {weight(type, count, inputs), bias ? constant(count, 0.5F) : nullptr};
}

}  // namespace kerf
