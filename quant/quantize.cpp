#include "quant/quantize.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/numeric.h"
#include "quant/decoding.h"
#include "quant/quantize_int4.h"

namespace kerf {
namespace {

constexpr WeightType kInt8Type{Codes::int8, Scales::f16, Offsets::none, 32};

// Returns the row's scale. `values` is filled up with zeros to whole groups.
KERF_VECTORIZED float quantize_int8(const float* values, int cols, float largest, uint8_t* codes, float* scales) {
    constexpr int kGroup = kInt8Type.group;
    constexpr float kRounder = 0x1.8p23F;  // adding it leaves no bits for a fraction
    // A power of two brings a row of tiny or huge weights to where f16 can hold its scales. Ordinary rows keep 1.
    const int exponent = largest > 0 ? std::ilogb(largest) : 0;
    const int shift = std::max(exponent - std::clamp(exponent, -5, 5), -126);
    const float factor = std::ldexp(1.0F, -shift);
    for (int first = 0; first < cols; first += kGroup) {
        const float* group = values + first;
        uint32_t extreme = 0;  // magnitudes are ordered as their bits are
        for (int i = 0; i < kGroup; ++i) extreme = std::max(extreme, bits_of(std::fabs(group[i])));
        const float scale = from_f16(to_f16(std::bit_cast<float>(extreme) * factor / 127));
        const float inverse = scale > 0 ? 1 / scale : 0;
        uint8_t group_codes[kGroup];
        for (int i = 0; i < kGroup; ++i) {
            const auto level = static_cast<int>(group[i] * factor * inverse + kRounder - kRounder);
            group_codes[i] = static_cast<uint8_t>(std::clamp(level, -128, 127) + 128);
        }
        std::copy_n(group_codes, std::min(kGroup, cols - first), codes + first);
        scales[first / kGroup] = scale;
    }
    return std::ldexp(1.0F, shift);
}

// Returns the row's scale.
KERF_VECTORIZED float quantize_fp8(const float* values, int cols, float largest, uint8_t* codes) {
    const float scale = largest > 0 ? std::max(largest / kE4m3Max, 0x1p-126F) : 1;
    for (int col = 0; col < cols; ++col) codes[col] = to_e4m3(values[col] / scale);
    return scale;
}

std::vector<FloatRow> read_band(const Weight& source, int first) {
    WeightRows stored;
    source.read(first, std::min(kBandRows, source.rows() - first), stored);
    std::vector<FloatRow> band(stored.rows);
    for (int at = 0; at < stored.rows; ++at) {
        FloatRow& row = band[at];
        row.values.resize(round_up(stored.cols, kInt8Type.group));
        stored.dequantize(at, row.values.data());
        row.largest = largest_magnitude(row.values);
        if (!std::isfinite(row.largest))
            throw Error(Status::bad_file,
                        "cannot quantize {}: row {} holds a NaN or an infinity; the checkpoint is damaged",
                        source.name(), first + at);
    }
    return band;
}

void quantize_rows(const Weight& source, int first, WeightRows& out) {
    std::vector<FloatRow> band;
    std::vector<float> importance;
    for (int row = 0; row < out.rows; ++row) {
        const int in_band = (first + row) % kBandRows;
        if (row == 0 || in_band == 0) {
            band = read_band(source, first + row - in_band);
            if (out.type == kInt4Type) importance = column_importance(band, out.cols);
        }
        const FloatRow& floats = band[in_band];
        uint8_t* codes = &out.codes[row * out.code_bytes_per_row()];
        if (out.type == kInt4Type) {
            quantize_int4(floats, importance, row, out);
        } else if (out.type == kInt8Type) {
            float* scales = &out.scales[static_cast<size_t>(row) * out.groups()];
            out.row_scales[row] = quantize_int8(floats.values.data(), out.cols, floats.largest, codes, scales);
        } else {
            out.row_scales[row] = quantize_fp8(floats.values.data(), out.cols, floats.largest, codes);
        }
    }
}

}  // namespace

WeightPtr quantized(WeightPtr weight, Quantize how) {
    if (how == Quantize::none || !is_float(weight->type().codes)) return weight;
    const WeightType type = how == Quantize::int4   ? kInt4Type
                            : how == Quantize::int8 ? kInt8Type
                                                    : WeightType{Codes::e4m3};
    return decoded_weight(
        weight->name(), type, weight->shape(),
        [weight](int first, WeightRows& out) { quantize_rows(*weight, first, out); },
        [weight] { return weight->order(); });
}

}  // namespace kerf
