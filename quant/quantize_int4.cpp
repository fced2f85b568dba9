// A block of 256 weights has 8 groups, and each group has 16 levels: scale * code - minimum. The search has two stages.
// The first finds each group's best scale and minimum as real numbers. The second rounds them to six bits, in whichever
// direction errs least once the codes are chosen anew.
//
// Both minimize the squared error, weighted by each column's importance.
#include "quant/quantize_int4.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/numeric.h"
#include "quant/decoding.h"

namespace kerf {
namespace {

constexpr int kGroup = kInt4Type.group, kGroups = kSuperGroup / kGroup;
constexpr float kTopCode = 15, kTopSub = 63;

// A value for each group. The groups are searched side by side, so that sums over one need no horizontal adds.
using Lanes = float[kGroups];

template <class Body>
void for_lanes(Body body) {
#pragma GCC unroll 1
    for (int lane = 0; lane < kGroups; ++lane) body(lane);
}

// Unlike std::min and std::max, these return values, which lets loops over them vectorize.
float least(float a, float b) { return a < b ? a : b; }
float most(float a, float b) { return a > b ? a : b; }

// Zero for a value so small that no f16 scale could stand for it.
float reciprocal(float value) { return value > 0x1p-30F ? 1 / value : 0; }

// The nearest of 0 .. top. Adding 2^23 leaves no bits for a fraction.
float nearest(float value, float top) { return (least(most(value, 0), top) + 0x1p23F) - 0x1p23F; }

struct Levels {
    Lanes scale{}, minimum{};
};

class Block {
public:
    // A row's last block may be short, and is filled up with zeros of no importance.
    Block(std::span<const float> values, const float* importance, float factor)
        : size_(static_cast<int>(values.size())) {
        for (int i = 0; i < size_; ++i) {
            values_[i % kGroup][i / kGroup] = values[i] * factor;
            shares_[i % kGroup][i / kGroup] = importance[i];
        }
        for (int i = 0; i < kGroup; ++i) {
            for_lanes([&](int lane) {
                const float x = values_[i][lane];
                mean_[lane] += shares_[i][lane] * x;
                lowest_[lane] = least(lowest_[lane], x);
                highest_[lane] = most(highest_[lane], x);
            });
        }
    }

    // Each trial lets the group's extremes overshoot the outer levels by a fraction of a step, or fall short of them.
    Levels search() const {
        constexpr float kOvershoots[] = {-0.3F, 0.1F, 0.5F};
        Levels best;
        Lanes best_error{};
        for (const float below : kOvershoots) {
            for (const float above : kOvershoots) {
                Levels trial;
                for_lanes([&](int lane) {
                    trial.scale[lane] = (highest_[lane] - lowest_[lane]) * (1 / (kTopCode + below + above));
                    trial.minimum[lane] = -lowest_[lane] - below * trial.scale[lane];
                });
                keep_better_fit(trial, best, best_error);
            }
        }
        return best;
    }

    void errors(const Levels& levels, Lanes& out) const {
        Lanes sums{};
        for_each_code(levels, [&](int i, int lane, float code) {
            const float difference = code * levels.scale[lane] - levels.minimum[lane] - values_[i][lane];
            sums[lane] += shares_[i][lane] * difference * difference;
        });
        std::ranges::copy(sums, out);
    }

    void write_codes(const Levels& levels, uint8_t* out) const {
        int32_t codes[kGroup][kGroups];
        for_each_code(levels, [&](int i, int lane, float code) { codes[i][lane] = static_cast<int32_t>(code); });
        for (int i = 0; i < size_; ++i) out[i] = static_cast<uint8_t>(codes[i % kGroup][i / kGroup]);
    }

private:
    // Calls use(index in the group, group, the code of the nearest level) for each weight.
    template <class Use>
    void for_each_code(const Levels& levels, Use use) const {
        Lanes inverse;
        for_lanes([&](int lane) { inverse[lane] = reciprocal(levels.scale[lane]); });
        for (int i = 0; i < kGroup; ++i) {
            for_lanes([&](int lane) {
                use(i, lane, nearest((values_[i][lane] + levels.minimum[lane]) * inverse[lane], kTopCode));
            });
        }
    }

    // Fits levels to the trial's codes by least squares. Errors here leave out their constant term, the mean square.
    void keep_better_fit(const Levels& trial, Levels& best, Lanes& best_error) const {
        Lanes mean_q{}, mean_qq{}, mean_qx{};
        for_each_code(trial, [&](int i, int lane, float code) {
            const float weighted = shares_[i][lane] * code;
            mean_q[lane] += weighted;
            mean_qq[lane] += weighted * code;
            mean_qx[lane] += weighted * values_[i][lane];
        });
        for_lanes([&](int lane) {
            const float x = mean_[lane], q = mean_q[lane], qq = mean_qq[lane], qx = mean_qx[lane];
            const float variance = qq - q * q, slope = (qx - q * x) * reciprocal(variance);
            // Equal codes have no slope, and what variance they show is from rounding.
            const float free_scale = variance > 1e-3F ? slope : trial.scale[lane];
            // The encoding has no negative minimum, and a group without negative weights keeps a level at zero.
            const float minimum = most(lowest_[lane] < 0 ? free_scale * q - x : 0, 0);
            const float scale_from_zero = qx * reciprocal(qq), scale = minimum > 0 ? free_scale : scale_from_zero;
            const float error = scale * (scale * qq - 2 * (qx + minimum * q)) + minimum * (minimum + 2 * x);
            const bool better = error < best_error[lane];
            best.scale[lane] = better ? scale : best.scale[lane];
            best.minimum[lane] = better ? minimum : best.minimum[lane];
            best_error[lane] = least(error, best_error[lane]);
        });
    }

    int size_;
    Lanes values_[kGroup]{}, shares_[kGroup]{}, mean_{};
    Lanes lowest_{}, highest_{};  // zero is between them
};

// The f16 of which the largest of `values` takes all six bits, or the smallest f16.
float unit_of(const Lanes& values) { return from_f16(to_f16(most(std::ranges::max(values) / kTopSub, 0x1p-24F))); }

// Levels as they are stored: each is a small integer times a unit of the block.
struct StoredLevels {
    float scale_unit = 0, minimum_unit = 0;
    Levels subs;

    Levels value() const {
        Levels levels;
        for_lanes([&](int lane) {
            levels.scale[lane] = subs.scale[lane] * scale_unit;
            levels.minimum[lane] = subs.minimum[lane] * minimum_unit;
        });
        return levels;
    }
};

StoredLevels round_levels(const Block& block, const Levels& ideal) {
    StoredLevels best{.scale_unit = unit_of(ideal.scale), .minimum_unit = unit_of(ideal.minimum)}, trial = best;
    const float per_scale = reciprocal(best.scale_unit), per_minimum = reciprocal(best.minimum_unit);
    Lanes best_error, error;
    std::ranges::fill(best_error, INFINITY);
    for (const float scale_shift : {-0.5F, 0.5F}) {
        for (const float minimum_shift : {-0.5F, 0.5F}) {
            for_lanes([&](int lane) {
                trial.subs.scale[lane] = nearest(ideal.scale[lane] * per_scale + scale_shift, kTopSub);
                trial.subs.minimum[lane] = nearest(ideal.minimum[lane] * per_minimum + minimum_shift, kTopSub);
            });
            block.errors(trial.value(), error);
            for_lanes([&](int lane) {
                const bool better = error[lane] < best_error[lane];
                best.subs.scale[lane] = better ? trial.subs.scale[lane] : best.subs.scale[lane];
                best.subs.minimum[lane] = better ? trial.subs.minimum[lane] : best.subs.minimum[lane];
                best_error[lane] = least(error[lane], best_error[lane]);
            });
        }
    }
    return best;
}

KERF_VECTORIZED StoredLevels quantize_block(std::span<const float> values, const float* importance, float factor,
                                            uint8_t* codes) {
    const Block block(values, importance, factor);
    const StoredLevels levels = round_levels(block, block.search());
    block.write_codes(levels.value(), codes);
    return levels;
}

}  // namespace

KERF_VECTORIZED std::vector<float> column_importance(std::span<const FloatRow> band, size_t cols) {
    constexpr float kOrdinary = 0.7F;  // of the mean square: chance alone takes a fifth of the columns below that
    constexpr float kMostImportant = 30;
    std::vector<float> squares(cols), importance(cols);
    for (const FloatRow& row : band) {
        const float inverse = 1 / most(row.largest, 0x1p-126F);  // so that no row outweighs the others
        for (size_t col = 0; col < cols; ++col) squares[col] += row.values[col] * inverse * (row.values[col] * inverse);
    }
    // A matrix's last band may be too short to tell much, so it is filled up with average rows.
    const float mean = std::reduce(squares.begin(), squares.end()) / static_cast<float>(cols * band.size());
    const float filling = mean * static_cast<float>(kBandRows - band.size()), ordinary = kOrdinary * kBandRows * mean;
    for (size_t col = 0; col < cols; ++col)
        importance[col] = least(most(ordinary / most(squares[col] + filling, 0x1p-30F), 1), kMostImportant);
    for (size_t first = 0; first < cols; first += kGroup) {
        const std::span group = std::span(importance).subspan(first, std::min<size_t>(kGroup, cols - first));
        const float total = std::reduce(group.begin(), group.end());
        for (float& share : group) share /= total;
    }
    return importance;
}

void quantize_int4(const FloatRow& source, std::span<const float> importance, int row, WeightRows& out) {
    const std::span values(source.values);
    // A power of two brings the row's largest weight to 2^10, so that f16 holds the units of much smaller blocks too.
    const int shift = source.largest > 0 ? std::max(std::ilogb(source.largest) - 10, -126) : 0;
    const float factor = std::ldexp(1.0F, -shift);
    out.row_scales[row] = std::ldexp(1.0F, shift);
    size_t block = static_cast<size_t>(row) * out.scales_per_row(), group = static_cast<size_t>(row) * out.groups();
    for (int first = 0; first < out.cols; first += kSuperGroup, ++block) {
        const int size = std::min(kSuperGroup, out.cols - first);
        const StoredLevels levels = quantize_block(values.subspan(first, size), &importance[first], factor,
                                                   &out.codes[row * out.code_bytes_per_row() + first]);
        out.scales[block] = levels.scale_unit;
        out.minimums[block] = levels.minimum_unit;
        for (int lane = 0; lane < ceil_div(size, kGroup); ++lane, ++group) {
            out.sub_scales[group] = static_cast<int8_t>(levels.subs.scale[lane]);
            out.sub_minimums[group] = static_cast<uint8_t>(levels.subs.minimum[lane]);
        }
    }
}

}  // namespace kerf
