#include "ggml/weights/columns.h"

#include <gtest/gtest.h>

#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

TEST(SelectedColumns, HoldExactlyTheNumbersOfTheWholeInEveryType) {
    Random random(5);
    for (const WeightType& type : all_weight_types()) {
        for (const bool reordered : {false, true}) {
            const int inputs = is_grid(type.codes) ? 768 : random.between(500, 800);
            const WeightPtr whole =
                reordered ? random.reordered_weight(type, 3, inputs) : random.weight(type, 3, inputs);
            const int unit = 1 << random.between(0, 7);
            const std::vector<RowRange> ranges = {
                {random.between(0, 128 / unit) * unit, random.between(1, 128 / unit) * unit},
                {256 + random.between(0, 128 / unit) * unit, random.between(1, 100)}};
            const std::vector<float> all = dequantize(*whole);
            std::vector<float> expected;
            for (int row = 0; row < 3; ++row)
                for (const RowRange& range : ranges)
                    for (int i = 0; i < range.count; ++i) expected.push_back(all[row * inputs + range.first + i]);
            EXPECT_EQ(dequantize(*select_columns("part", whole, ranges)), expected) << whole->name();
        }
    }
}

// The shape of one run may be found without laying it out, and that of two never is.
TEST(SelectedColumns, OfOneRunAreThoseOfItsTwoParts) {
    Random random(6);
    for (const WeightType& type : all_weight_types()) {
        const WeightPtr whole = random.weight(type, 3, is_grid(type.codes) ? 768 : 700);
        for (const int first : {0, 16, 128, 256, 512}) {
            for (const int count : {2, 64, 150, 256, whole->inputs() - first}) {
                if (first + count > whole->inputs()) continue;
                SCOPED_TRACE(testing::Message() << whole->name() << ", " << count << " from " << first);
                const WeightPtr run = select_columns("run", whole, {{first, count}});
                const WeightPtr parts = select_columns("parts", whole, {{first, 1}, {first + 1, count - 1}});
                EXPECT_EQ(run->type(), parts->type());
                EXPECT_EQ(run->cols(), parts->cols());
                EXPECT_EQ(run->order(), parts->order());
                EXPECT_EQ(dequantize(*run), dequantize(*parts));
            }
        }
    }
}

TEST(SelectedColumns, RepeatAScaleOverSmallerGroupsRatherThanAddFiller) {
    const WeightPtr whole = Random(1).weight({Codes::int4, Scales::f16, Offsets::zero_point, 128}, 2, 1024);
    for (const auto& [first, group] : {std::pair{0, 128}, {256, 128}, {192, 64}, {16, 16}}) {
        const WeightPtr part = select_columns("part", whole, {{first, 700}});
        EXPECT_EQ(part->type().group, group);
        EXPECT_FALSE(part->reordered());
    }
    EXPECT_TRUE(select_columns("part", whole, {{5, 700}})->reordered());
}

TEST(SelectedColumns, KeepWholeBlocksOfTwoLevelTypes) {
    const WeightPtr whole = Random(1).weight({Codes::int4, Scales::two_level, Offsets::minimum, 32}, 2, 1024);
    EXPECT_FALSE(select_columns("part", whole, {{256, 512}})->reordered());
    EXPECT_EQ(select_columns("part", whole, {{384, 256}})->cols(), 512);
}

}  // namespace
}  // namespace kerf::test
