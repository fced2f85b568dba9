// The forms in which sums cross the link between cards.
#include "ggml/cuda/link/wire.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ggml/check/random_weights.h"

namespace kerf::cuda {
namespace {

Word::Values sent(const Word::Values& values) { return Word::values(Word::of(values, 255)); }
Packet::Values sent(const Packet::Values& values) { return Packet::of(values).values(); }

template <class Values>
void expect_bits_of_the_largest(int bits) {
    Random random(1);
    for (int round = 0; round < 2000; ++round) {
        float values[Values::kValues], largest = 0;
        const float size = std::exp2(random.uniform(-100, 120));
        for (float& value : values) largest = std::max(largest, std::abs(value = size * random.normal()));
        const Values got = sent(Values::of(values));
        for (int i = 0; i < Values::kValues; ++i) ASSERT_NEAR(got[i], values[i], std::ldexp(largest, -bits));
    }
}

TEST(CudaWire, IsWithinOneCodeOfEveryValueAtAnyScale) {
    // Half a code, but for a largest value that would round up past its exponent.
    expect_bits_of_the_largest<Word::Values>(14);
    expect_bits_of_the_largest<Packet::Values>(13);
}

TEST(CudaWire, CarriesZerosAndWholeNumbersExactly) {
    const float values[] = {0, -16383, 1, 16383, -1, 0, 8192, 77}, zeros[3] = {};
    const Packet::Values got = sent(Packet::Values::of(values));
    for (int i = 0; i < 8; ++i) EXPECT_EQ(got[i], values[i]);
    EXPECT_EQ(sent(Word::Values::of(zeros))[1], 0);
}

TEST(CudaWire, NeverMakesABrokenValueFinite) {
    for (const float broken : {NAN, INFINITY, -INFINITY}) {
        EXPECT_TRUE(std::isnan(sent(Word::Values::of({1, broken, 2}))[1]));
        EXPECT_TRUE(std::isnan(sent(Packet::Values::of({1, 2, 3, 4, 5, broken, 7, 8}))[5]));
    }
}

TEST(CudaWire, ATagTellsAWordFromAnEmptyOneAndFromTheLastInItsBuffer) {
    for (uint32_t round = 1; round < 600; ++round) {
        const uint32_t tag = Word::tag(Word::of(Word::Values::of({-1, -1, -1}), Word::tag_of_round(round)));
        EXPECT_EQ(tag, Word::tag_of_round(round));
        EXPECT_NE(tag, Word::tag(Word::kEmpty));
        EXPECT_NE(tag, Word::tag_of_round(round + 2));
    }
}

}  // namespace
}  // namespace kerf::cuda
