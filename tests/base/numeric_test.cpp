#include "base/numeric.h"

#include <gtest/gtest.h>

namespace kerf::test {
namespace {

// The definition of a binary floating-point format, for a code without its sign.
double value_of(int code, int mantissa_bits, int bias) {
    const int exponent = code >> mantissa_bits, mantissa = code & ((1 << mantissa_bits) - 1);
    return std::ldexp(mantissa + (exponent ? 1 << mantissa_bits : 0), std::max(exponent, 1) - bias - mantissa_bits);
}

// Every finite code reads as defined, and the values around each midpoint round to the nearest, ties to even.
template <class Code>
void expect_exact(float (*from)(Code), Code (*to)(float), int largest, int mantissa_bits, int bias) {
    const int sign = 1 << (8 * sizeof(Code) - 1);
    for (int code = 0; code < largest; ++code) {
        const double low = value_of(code, mantissa_bits, bias), high = value_of(code + 1, mantissa_bits, bias);
        const auto middle = static_cast<float>((low + high) / 2);
        ASSERT_TRUE(from(code) == low && from(code | sign) == -low) << code;
        ASSERT_TRUE(to(from(code)) == code && to(-from(code)) == (code | sign)) << code;
        ASSERT_TRUE(to(std::nextafter(middle, 0.0F)) == code && to(std::nextafter(middle, INFINITY)) == code + 1)
            << code;
        ASSERT_EQ(to(middle), code + code % 2);
    }
    EXPECT_TRUE(std::isnan(from(to(NAN))));
}

TEST(Numeric, F16) {
    expect_exact(from_f16, to_f16, 0x7bff, 10, 15);
    EXPECT_EQ(from_f16(to_f16(65519)), 65504);
    EXPECT_EQ(from_f16(to_f16(-65520)), -INFINITY);
}

TEST(Numeric, Bf16) { expect_exact(from_bf16, to_bf16, 0x7f7f, 7, 127); }

TEST(Numeric, E4m3Saturates) {
    expect_exact(from_e4m3, to_e4m3, 0x7e, 3, 7);
    EXPECT_EQ(from_e4m3(to_e4m3(-1e9F)), -448);
}

TEST(Numeric, E8m0) {
    for (int code = 0; code < 255; ++code) EXPECT_EQ(from_e8m0(code), std::ldexp(1.0, code - 127));
    EXPECT_TRUE(std::isnan(from_e8m0(255)));
}

}  // namespace
}  // namespace kerf::test
