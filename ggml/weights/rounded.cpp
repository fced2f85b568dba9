#include "ggml/weights/rounded.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"

namespace kerf {
namespace {

constexpr WeightType kType{Codes::int6, Scales::f16, Offsets::minimum, 64};
constexpr float kHighestCode = 63;

// `values` are filled up to whole groups.
void round_row(const std::vector<float>& values, int row, WeightRows& out) {
    constexpr int kGroup = kType.group;
    // A power of two brings the row to where f16 holds its scales well.
    const float largest = largest_magnitude<int32_t>(values.data(), values.size());
    const int shift = std::isnormal(largest) ? std::ilogb(largest) : 0;
    const float factor = std::ldexp(1.0F, -shift);
    out.row_scales[row] = std::ldexp(1.0F, shift);
    for (int first = 0; first < out.cols; first += kGroup) {
        const float* const group = &values[first];
        float lows[8], highs[8];  // in lanes, so that the compiler may use vectors
        for (int i = 0; i < 8; ++i) lows[i] = highs[i] = group[i];
        for (int at = 8; at < kGroup; at += 8)
            for (int i = 0; i < 8; ++i)
                lows[i] = std::min(lows[i], group[at + i]), highs[i] = std::max(highs[i], group[at + i]);
        const float minimum = from_f16(to_f16(std::ranges::min(lows) * factor));
        const float scale = from_f16(to_f16(std::max(0.0F, std::ranges::max(highs) * factor - minimum) / kHighestCode));
        const float inverse = scale > 0 ? 1 / scale : 0;
        uint8_t codes[kGroup];
        for (int i = 0; i < kGroup; ++i)  // a NaN gets the code 0
            codes[i] = static_cast<uint8_t>(
                std::min(kHighestCode, std::max(0.0F, (group[i] * factor - minimum) * inverse + 0.5F)));
        std::copy_n(codes, std::min(kGroup, out.cols - first), &out.codes[row * out.code_bytes_per_row() + first]);
        const size_t entry = static_cast<size_t>(row) * out.groups() + first / kGroup;
        out.scales[entry] = scale;
        out.minimums[entry] = minimum;
    }
}

class Rounded : public Weight {
public:
    Rounded(std::string name, WeightPtr source, int rows)
        : Weight(std::move(name), kType, rows, source->cols()), source_(std::move(source)) {}

    void read(int first, int count, WeightRows& out) const override {
        WeightRows stored;
        source_->read(first, count, stored);
        out.reset(kType, count, cols());
        std::vector<float> values(round_up(cols(), kType.group));
        for (int row = 0; row < count; ++row) {
            stored.dequantize(row, values.data());
            std::fill(values.begin() + cols(), values.end(), values[cols() - 1]);
            round_row(values, row, out);
        }
    }

private:
    WeightPtr source_;
};

}  // namespace

WeightPtr rounded_to_int6(std::string name, WeightPtr weight, int rows) {
    KERF_ASSERT(!weight->reordered() && rows <= weight->rows());
    return std::make_shared<Rounded>(std::move(name), std::move(weight), rows);
}

}  // namespace kerf
