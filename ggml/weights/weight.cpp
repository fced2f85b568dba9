#include "ggml/weights/weight.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "ggml/weights/grids.h"

namespace kerf {
namespace {

template <class T>
void copy_plane(const std::vector<T>& from, int from_rows, int first, int count, std::vector<T>& to, int at) {
    const size_t width = from.size() / from_rows;
    std::copy_n(from.data() + first * width, count * width, to.data() + at * width);
}

void decode_codes(Codes codes, const uint8_t* in, int count, float* out) {
    if (is_grid(codes)) return decode_octets(codes, in, count, out);
    const auto each = [&](auto value) {
        for (size_t i = 0; i < static_cast<size_t>(count); ++i) out[i] = value(i);
    };
    switch (codes) {
        case Codes::f32: return each([&](size_t i) { return load_unaligned<float>(in + 4 * i); });
        case Codes::f16: return each([&](size_t i) { return from_f16(load_unaligned<uint16_t>(in + 2 * i)); });
        case Codes::bf16: return each([&](size_t i) { return from_bf16(load_unaligned<uint16_t>(in + 2 * i)); });
        case Codes::e2m1: return each([&](size_t i) { return kE2m1Values[in[i] & 15]; });
        case Codes::iq4: return each([&](size_t i) { return static_cast<float>(kIq4Values[in[i] & 15]); });
        case Codes::e4m3: return each([&](size_t i) { return from_e4m3(in[i]); });
        case Codes::binary: return each([&](size_t i) { return static_cast<float>(2 * in[i] - 1); });
        case Codes::ternary: return each([&](size_t i) { return static_cast<float>(in[i] - 1); });
        default: return each([&](size_t i) { return static_cast<float>(in[i]); });
    }
}

class SelectedRows : public Weight {
public:
    SelectedRows(std::string name, const Shape& shape, WeightPtr source, std::vector<RowRange> ranges)
        : Weight(std::move(name), source->type(), shape), source_(std::move(source)), ranges_(std::move(ranges)) {}

    // Rows that lie close together are read at once, with those between them: a read has a cost of its own.
    void read(int first, int count, WeightRows& out) const override {
        constexpr int kLargestStep = 32;
        const std::vector<int> rows = source_rows(first, count);
        WeightRows piece;
        for (int begin = 0, end = 0; begin < count; begin = end) {
            for (++end; end < count && rows[end] > rows[end - 1] && rows[end] <= rows[end - 1] + kLargestStep;) ++end;
            const int span = rows[end - 1] - rows[begin] + 1;
            if (end - begin == count && span == count) return source_->read(rows[0], count, out);
            if (begin == 0) out.reset(type(), count, cols());
            source_->read(rows[begin], span, piece);
            for (int at = begin; at < end; ++at) out.copy_rows(piece, rows[at] - rows[begin], 1, at);
        }
    }
    std::vector<int> order() const override { return source_->order(); }

private:
    std::vector<int> source_rows(int first, int count) const {
        std::vector<int> rows;
        for (const RowRange& range : ranges_) {
            for (int i = first; i < range.count && std::ssize(rows) < count; ++i)
                rows.push_back(range.first + i * range.step);
            first = std::max(first - range.count, 0);
        }
        KERF_ASSERT(std::ssize(rows) == count);
        return rows;
    }

    WeightPtr source_;
    std::vector<RowRange> ranges_;
};

class Multiplied : public Weight {
public:
    Multiplied(WeightPtr source, ConstantPtr factors, int index)
        : Weight(source->name(), source->type(), source->shape()),
          source_(std::move(source)),
          factors_(std::move(factors)),
          index_(index) {}

    void read(int first, int count, WeightRows& out) const override {
        const float factor = factors_->read().at(index_);
        if (!std::isfinite(factor))
            throw Error(Status::bad_file, "{} holds a NaN or an infinity; the checkpoint is damaged", factors_->name);
        source_->read(first, count, out);
        for (float& scale : out.row_scales) scale *= factor;
    }
    std::vector<int> order() const override { return source_->order(); }

private:
    WeightPtr source_;
    ConstantPtr factors_;
    int index_;
};

}  // namespace

int WeightRows::scales_per_row() const {
    return type.scales == Scales::none ? 0 : type.scales == Scales::two_level ? ceil_div(cols, kSuperGroup) : groups();
}

size_t WeightRows::code_bytes_per_row() const {
    return static_cast<size_t>(cols) * (is_float(type.codes) ? code_bits(type.codes) / 8 : 1);
}

void WeightRows::reset(const WeightType& new_type, int new_rows, int new_cols) {
    type = new_type;
    rows = new_rows;
    cols = new_cols;
    const size_t count = rows, per_group = count * groups();
    const bool two_level = type.scales == Scales::two_level, minimum = type.offsets == Offsets::minimum;
    codes.resize(count * code_bytes_per_row());
    scales.resize(count * scales_per_row());
    minimums.resize(minimum ? scales.size() : 0);
    zeros.resize(type.offsets == Offsets::zero_point ? per_group : 0);
    sub_scales.resize(two_level ? per_group : 0);
    sub_minimums.resize(two_level && minimum ? per_group : 0);
    row_scales.assign(count, 1);
}

void WeightRows::copy_rows(const WeightRows& from, int first, int count, int at) {
    KERF_ASSERT(from.type == type && from.cols == cols && first + count <= from.rows && at + count <= rows);
    const auto copy = [&](auto... planes) {
        (copy_plane(from.*planes, from.rows, first, count, this->*planes, at), ...);
    };
    copy(&WeightRows::codes, &WeightRows::scales, &WeightRows::minimums, &WeightRows::zeros, &WeightRows::sub_scales,
         &WeightRows::sub_minimums, &WeightRows::row_scales);
}

void WeightRows::dequantize(int row, float* out) const {
    decode_codes(type.codes, codes.data() + row * code_bytes_per_row(), cols, out);
    const bool two_level = type.scales == Scales::two_level;
    const int midpoint = is_integer(type.codes) && type.offsets == Offsets::none ? 1 << (code_bits(type.codes) - 1) : 0;
    const float row_scale = row_scales[row];
    for (int group = 0; group < groups(); ++group) {
        const int begin = group * type.group, end = std::min(begin + type.group, cols);
        const size_t at = static_cast<size_t>(row) * groups() + group;
        const size_t scale_at = two_level ? static_cast<size_t>(row) * scales_per_row() + begin / kSuperGroup : at;
        float scale = scales.empty() ? 1 : scales[scale_at], minimum = minimums.empty() ? 0 : minimums[scale_at];
        if (two_level) scale *= sub_scales[at];
        if (!sub_minimums.empty()) minimum *= -sub_minimums[at];
        const auto zero = static_cast<float>(zeros.empty() ? midpoint : zeros[at]);
        for (int col = begin; col < end; ++col) out[col] = (scale * (out[col] - zero) + minimum) * row_scale;
    }
}

Weight::Weight(std::string name, const WeightType& type, const Shape& shape)
    : name_(std::move(name)), type_(type), shape_(shape) {
    KERF_ASSERT(type.valid() && shape.rows > 0 && shape.cols > 0 && (shape.reordered || shape.cols == shape.inputs));
    KERF_ASSERT(!is_grid(type.codes) || shape.cols % kSuperGroup == 0);
}

WeightPtr select_rows(std::string name, WeightPtr weight, std::vector<RowRange> ranges) {
    Weight::Shape shape = weight->shape();
    shape.rows = 0;
    for (const RowRange& range : ranges) {
        KERF_ASSERT(range.first >= 0 && range.step > 0 &&
                    range.first + (range.count - 1) * range.step < weight->rows());
        shape.rows += range.count;
    }
    return std::make_shared<SelectedRows>(std::move(name), shape, std::move(weight), std::move(ranges));
}

std::vector<float> dequantize(const Weight& weight) {
    WeightRows rows;
    weight.read(0, weight.rows(), rows);
    const std::vector<int> order = weight.order();
    std::vector<float> matrix(static_cast<size_t>(weight.rows()) * weight.inputs()), stored(weight.cols());
    for (int row = 0; row < weight.rows(); ++row) {
        rows.dequantize(row, stored.data());
        for (int col = 0; col < weight.cols(); ++col)
            if (const int input = order.empty() ? col : order[col]; input >= 0)
                matrix[static_cast<size_t>(row) * weight.inputs() + input] += stored[col];
    }
    return matrix;
}

ConstantPtr constant(std::string name, std::vector<float> values) {
    const int size = static_cast<int>(values.size());
    return std::make_shared<Constant>(Constant{std::move(name), size, [held = std::move(values)] { return held; }});
}

WeightPtr times_factor(WeightPtr weight, ConstantPtr factors, int index) {
    return std::make_shared<Multiplied>(std::move(weight), std::move(factors), index);
}

}  // namespace kerf
