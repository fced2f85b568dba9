#include "quant/quantize.h"

#include <cmath>
#include <cstring>
#include <random>

#include "tests/ggml/random_weights.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

WeightPtr f32_weight(const std::vector<float>& values, int cols) {
    WeightRows rows;
    rows.reset({}, static_cast<int>(values.size()) / cols, cols);
    std::memcpy(rows.codes.data(), values.data(), rows.codes.size());
    return weight_from_rows("layer", std::move(rows));
}

std::vector<float> gaussian(size_t count, double deviation) {
    std::mt19937 random(1);
    std::normal_distribution<double> normal(0, deviation);
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(normal(random));
    return values;
}

double error_of(Quantize how, const std::vector<float>& values, int cols) {
    const std::vector<float> got = dequantize(*quantized(f32_weight(values, cols), how));
    double error = 0, norm = 0;
    for (size_t i = 0; i < values.size(); ++i) {
        error += std::pow(double{got[i]} - values[i], 2);
        norm += std::pow(double{values[i]}, 2);
    }
    return std::sqrt(error / norm);
}

struct Method {
    Quantize how;
    const char *name, *type;
    double error;  // relative L2, on Gaussian weights
};

// Rounding to a step s leaves an error of s / sqrt(12), and the largest of 32 Gaussians is about 2.4 deviations. That
// gives 0.0054 for a step of 1/127 of it. E4M3's three fraction bits leave 0.027. The bound for int4 is the error of
// llama.cpp's Q4_K.
constexpr Method kMethods[] = {{Quantize::int8, "int8", "int8 g32 f16", 0.0057},
                               {Quantize::int4, "int4", "int4 g32 k+min", 0.0713},
                               {Quantize::fp8, "fp8", "e4m3", 0.028}};

class EveryQuantizer : public ::testing::TestWithParam<Method> {};

TEST_P(EveryQuantizer, ErrsNoMoreThanItsStepAllowsAtAnyWidth) {
    for (const int cols : {1, 31, 33, 512, 513, 2112})
        EXPECT_LT(error_of(GetParam().how, gaussian(size_t{40'000} / cols * cols, 0.02), cols), GetParam().error)
            << cols;
}

TEST_P(EveryQuantizer, TinyAndHugeWeightsLoseNoMoreThanOthers) {
    for (const double deviation : {1e-36, 1e-9, 1e7, 1e37})
        EXPECT_LT(error_of(GetParam().how, gaussian(40'000, deviation), 400), GetParam().error) << deviation;
    EXPECT_LE(error_of(GetParam().how, gaussian(400, 1e-44), 400), 1);
}

TEST_P(EveryQuantizer, ZerosStayZero) {
    std::vector<float> values(3 * 70);
    values[70] = 1;  // so that the middle row has groups of zeros beside one that is not
    std::vector<float> got = dequantize(*quantized(f32_weight(values, 70), GetParam().how));
    EXPECT_NEAR(got[70], 1, 1e-3);
    got[70] = 1;
    EXPECT_EQ(got, values);
}

TEST_P(EveryQuantizer, GroupsOfOneSignOrOneValueAreKept) {
    for (const float sign : {1.0F, -1.0F}) {
        EXPECT_LT(error_of(GetParam().how, std::vector(300, 0.37F * sign), 300), 2e-3) << sign;
        std::vector<float> values = gaussian(40'000, 1);
        for (float& value : values) value = sign * std::fabs(value);
        EXPECT_LT(error_of(GetParam().how, values, 400), GetParam().error) << sign;
    }
}

TEST_P(EveryQuantizer, ARowDoesNotDependOnWhichOthersAreRead) {
    const WeightPtr weight = quantized(f32_weight(gaussian(40 * 75, 1), 75), GetParam().how);
    const std::vector<float> whole = dequantize(*weight);
    EXPECT_EQ(dequantize(*select_rows("", weight, {{7, 33}})), std::vector<float>(whole.begin() + 7 * 75, whole.end()));
}

TEST_P(EveryQuantizer, ANonFiniteWeightIsNamed) {
    for (const float bad : {NAN, -INFINITY}) {
        std::vector<float> values = gaussian(20 * 33, 1);
        values.back() = bad;
        EXPECT_TRUE(fails_with(Status::bad_file, {"layer", "row 19"}, [&] { error_of(GetParam().how, values, 33); }));
    }
}

TEST_P(EveryQuantizer, OnlyFloatsAreQuantized) {
    const WeightPtr floats = f32_weight({1, 2}, 2), once = quantized(floats, GetParam().how);
    EXPECT_EQ(once->type().name(), GetParam().type);
    EXPECT_EQ(quantized(once, Quantize::int4), once);
    EXPECT_EQ(quantized(floats, Quantize::none), floats);
}

TEST(Int4, SparesTheSmallColumnsThatMeetLargeInputs) {
    constexpr int kCols = 512, kEvery = 50;
    std::vector<float> values = gaussian(64 * kCols, 1);
    const auto is_small = [](size_t at) { return at % kCols % kEvery == 0; };
    for (size_t at = 0; at < values.size(); ++at) values[at] *= is_small(at) ? 0.15F : 1;
    const std::vector<float> got = dequantize(*quantized(f32_weight(values, kCols), Quantize::int4));
    double errors[2] = {}, counts[2] = {};
    for (size_t at = 0; at < values.size(); ++at) {
        errors[is_small(at)] += std::pow(got[at] - values[at], 2);
        ++counts[is_small(at)];
    }
    // Rounding that ignores importance errs alike in every column.
    EXPECT_LT(errors[1] / counts[1], 0.25 * errors[0] / counts[0]);
}

INSTANTIATE_TEST_SUITE_P(Quantize, EveryQuantizer, ::testing::ValuesIn(kMethods),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace kerf::test
