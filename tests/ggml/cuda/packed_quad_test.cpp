// The form in which the experts' results wait to be added up.
#include "ggml/cuda/gemm/packed_quad.h"

#include <gtest/gtest.h>

#include <array>

#include "ggml/check/random_weights.h"

namespace kerf::cuda {
namespace {

std::array<float, 4> stored(const float (&values)[4]) {
    float sums[4] = {};
    PackedQuad(values).add_to(sums, 1);
    return std::to_array(sums);
}

TEST(CudaPackedQuad, KeepsThirteenBitsOfTheLargestValueAtAnyScale) {
    Random random(1);
    for (int round = 0; round < 2000; ++round) {
        float values[4], largest = 0;
        const float size = std::exp2(random.uniform(-100, 120));
        for (float& value : values) largest = std::max(largest, std::abs(value = size * random.normal()));
        const std::array got = stored(values);
        for (int i = 0; i < 4; ++i) ASSERT_NEAR(got[i], values[i], std::ldexp(1.001F * largest, -13));
    }
}

TEST(CudaPackedQuad, AValueJustBelowAPowerOfTwoDoesNotWrapAround) {
    const float below = std::nextafter(4.0F, 0.0F);
    EXPECT_EQ(stored({below, -below, 1, 0}), (std::array{4.0F, -4.0F, 1.0F, 0.0F}));
}

TEST(CudaPackedQuad, ZerosStayZeroAndABrokenValueIsNeverFinite) {
    EXPECT_EQ(stored({0, 0, 0, 0}), (std::array<float, 4>{}));
    for (const float broken : {NAN, -NAN, INFINITY, -INFINITY}) EXPECT_TRUE(std::isnan(stored({1, 2, broken, 3})[2]));
}

TEST(CudaPackedQuad, IsAddedWithItsWeight) {
    float sums[4] = {10, 20, 30, 40};
    PackedQuad({2, -4, 6, 8}).add_to(sums, 0.5F);
    EXPECT_EQ(std::to_array(sums), (std::array{11.0F, 18.0F, 33.0F, 44.0F}));
}

}  // namespace
}  // namespace kerf::cuda
