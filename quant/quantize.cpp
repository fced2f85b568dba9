#include "quant/quantize.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "quant/decoding.h"

namespace kerf {
namespace {

constexpr int kGroup = 32;
constexpr int kLanes = 16;  // groups quantized side by side, so that sums over a group need no horizontal adds
constexpr int kTileWidth = kGroup * kLanes;
constexpr int kRowsAtOnce = 16;

using Tile = float[kGroup][kLanes];
using Lanes = float[kLanes];

// The nearest of -midpoint .. midpoint - 1. Adding 1.5 * 2^23 leaves no bits for a fraction.
float nearest_level(float value, float midpoint) {
    value = value > -midpoint ? value : -midpoint;
    value = value < midpoint - 1 ? value : midpoint - 1;
    return (value + 0x1.8p23F) - 0x1.8p23F;
}

// Zero for a value so small that no f16 scale could stand for it.
float reciprocal(float value) { return std::fabs(value) > 0x1p-30F ? 1 / value : 0; }

// Four bits have eight levels on one side of zero and seven on the other, so the scale's sign gives the longer side to
// the group's extreme. Each trial puts the extreme near the last level and fits the scale to the resulting codes by
// least squares; the best fit wins.
void search_int4_scales(const Tile& tile, const Lanes& extremes, Lanes& scales) {
    Lanes best_fit = {};
    for (const float extreme_level : {-8.0F, -8.4F, -7.6F, -8.8F, -7.1F}) {
        Lanes inverse, cross = {}, square = {};
        for (int lane = 0; lane < kLanes; ++lane) inverse[lane] = extreme_level * reciprocal(extremes[lane]);
        for (const Lanes& weights : tile) {
#pragma GCC unroll 1
            for (int lane = 0; lane < kLanes; ++lane) {
                const float level = nearest_level(weights[lane] * inverse[lane], 8);
                cross[lane] += level * weights[lane];
                square[lane] += level * level;
            }
        }
        for (int lane = 0; lane < kLanes; ++lane) {
            const float scale = cross[lane] * reciprocal(square[lane]), fit = scale * cross[lane];
            scales[lane] = fit > best_fit[lane] ? scale : scales[lane];
            best_fit[lane] = fit > best_fit[lane] ? fit : best_fit[lane];
        }
    }
}

// The scales of kLanes groups of `values` times `factor`, rounded to f16.
void choose_scales(const float* values, float factor, int bits, Lanes& scales) {
    Tile tile;
    for (int lane = 0; lane < kLanes; ++lane)
        for (int i = 0; i < kGroup; ++i) tile[i][lane] = values[lane * kGroup + i] * factor;
    Lanes extremes = {};
    for (const Lanes& weights : tile) {
#pragma GCC unroll 1
        for (int lane = 0; lane < kLanes; ++lane)
            extremes[lane] = std::fabs(weights[lane]) > std::fabs(extremes[lane]) ? weights[lane] : extremes[lane];
    }
    for (int lane = 0; lane < kLanes; ++lane) scales[lane] = bits == 8 ? std::fabs(extremes[lane]) / 127 : 0;
    if (bits == 4) search_int4_scales(tile, extremes, scales);
    for (float& scale : scales) scale = from_f16(to_f16(scale));
}

// Returns the row's scale. `values` is filled up with zeros to whole tiles.
KERF_VECTORIZED float quantize_integers(const float* values, int cols, float largest, int bits, uint8_t* codes,
                                        float* group_scales) {
    // A power of two brings a row of tiny or huge weights to where f16 can hold its scales. Ordinary rows keep 1.
    const int exponent = largest > 0 ? std::ilogb(largest) : 0;
    const int shift = std::max(exponent - std::clamp(exponent, -5, 5), -126);
    const float factor = std::ldexp(1.0F, -shift), midpoint = static_cast<float>(1 << (bits - 1));
    for (int begin = 0; begin < cols; begin += kTileWidth) {
        Lanes scales;
        uint8_t tile_codes[kTileWidth];
        choose_scales(values + begin, factor, bits, scales);
        for (int lane = 0; lane < kLanes; ++lane) {
            const float inverse = reciprocal(scales[lane]);
            const float* group = values + begin + lane * kGroup;
            for (int i = 0; i < kGroup; ++i)
                tile_codes[lane * kGroup + i] =
                    static_cast<uint8_t>(nearest_level(group[i] * factor * inverse, midpoint) + midpoint);
        }
        const int width = std::min(kTileWidth, cols - begin);
        std::copy_n(tile_codes, width, codes + begin);
        std::copy_n(scales, ceil_div(width, kGroup), group_scales + begin / kGroup);
    }
    return std::ldexp(1.0F, shift);
}

// Returns the row's scale.
KERF_VECTORIZED float quantize_fp8(const float* values, int cols, float largest, uint8_t* codes) {
    const float scale = largest > 0 ? std::max(largest / kE4m3Max, 0x1p-126F) : 1;
    for (int col = 0; col < cols; ++col) codes[col] = to_e4m3(values[col] / scale);
    return scale;
}

void quantize_rows(const Weight& source, int first, WeightRows& out) {
    WeightRows stored;
    std::vector<float> values(round_up(out.cols, kTileWidth));
    for (int row = 0; row < out.rows; ++row) {
        if (row % kRowsAtOnce == 0) source.read(first + row, std::min(kRowsAtOnce, out.rows - row), stored);
        stored.dequantize(row % kRowsAtOnce, values.data());
        const float largest = largest_magnitude(values);
        if (!std::isfinite(largest))
            throw Error(Status::bad_file,
                        "cannot quantize {}: row {} holds a NaN or an infinity; the checkpoint is damaged",
                        source.name(), first + row);
        uint8_t* codes = &out.codes[row * out.code_bytes_per_row()];
        out.row_scales[row] = out.type.codes == Codes::e4m3
                                  ? quantize_fp8(values.data(), out.cols, largest, codes)
                                  : quantize_integers(values.data(), out.cols, largest, code_bits(out.type.codes),
                                                      codes, &out.scales[static_cast<size_t>(row) * out.groups()]);
    }
}

}  // namespace

WeightPtr quantized(WeightPtr weight, Quantize how) {
    if (how == Quantize::none || !is_float(weight->type().codes)) return weight;
    const Codes integers = how == Quantize::int8 ? Codes::int8 : Codes::int4;
    const WeightType type =
        how == Quantize::fp8 ? WeightType{Codes::e4m3} : WeightType{integers, Scales::f16, Offsets::none, kGroup};
    return decoded_weight(
        weight->name(), type, weight->shape(),
        [weight](int first, WeightRows& out) { quantize_rows(*weight, first, out); },
        [weight] { return weight->order(); });
}

}  // namespace kerf
