#include "ggml/weights/rounded.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

// Half a level, and 2^-10 of the group's size for its minimum and its scale, which are f16.
void expect_within_half_a_level(const WeightPtr& weight, int rows) {
    const std::vector<float> exact = dequantize(*weight), got = dequantize(*rounded_to_int6("copy", weight, rows));
    const int cols = weight->cols();
    ASSERT_EQ(std::ssize(got), rows * cols);
    for (int at = 0; at < rows * cols; ++at) {
        const int first = at % cols / 64 * 64;
        const auto [low, high] =
            std::ranges::minmax(std::span(exact).subspan(at - at % cols + first, std::min(64, cols - first)));
        ASSERT_NEAR(got[at], exact[at], (high - low) / 126 + 0x1p-10 * (std::fabs(low) + std::fabs(high)))
            << weight->type().name() << " at " << at;
    }
}

TEST(RoundedToInt6, IsWithinHalfALevelOfEveryType) {
    Random random(1);
    for (const WeightType& type : all_weight_types())
        expect_within_half_a_level(random.weight(type, 5, is_grid(type.codes) ? 256 : 203), 3);
}

TEST(RoundedToInt6, KeepsRowsOfZerosAndRowsBeyondTheRangeOfF16) {
    Random random(2);
    WeightRows rows = random.rows({Codes::int8, Scales::f32, Offsets::none, 32}, 3, 130);
    rows.row_scales = {0, 1e-12F, 1e9F};
    expect_within_half_a_level(weight_from_rows("w", rows), 3);
}

}  // namespace
}  // namespace kerf::test
