// How evenly a tensor split comes out, and what it wastes, at the full size of real models.
#include <gtest/gtest.h>

#include <numeric>

#include "base/numeric.h"
#include "models/split/divider.h"
#include "tests/ggml/random_weights.h"
#include "tests/models/synthetic.h"

namespace kerf::test {
namespace {

constexpr WeightType kAutoRound{Codes::int4, Scales::f16, Offsets::none, 128};
constexpr WeightType kQ4K{Codes::int4, Scales::two_level, Offsets::minimum, 32};
constexpr WeightType kQ6K{Codes::int6, Scales::two_level, Offsets::none, 16};

double sum(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

void expect_balanced_and_unpadded(const Model& model, const std::vector<double>& shares) {
    SCOPED_TRACE(testing::PrintToString(shares));
    const CompiledSplit compiled = compile_split(model.split(tensor_split(model, cpu_device(1), shares)).split, {});
    const std::vector<uint64_t> replicated = replicated_bytes(compiled.parts);
    std::vector<double> own;
    own.reserve(shares.size());
    for (size_t rank = 0; rank < shares.size(); ++rank)
        own.push_back(static_cast<double>(compiled.parts[rank][0]->footprint().weights - replicated[rank]));
    for (size_t rank = 0; rank < shares.size(); ++rank) {
        EXPECT_NEAR(own[rank] / sum(own) / (shares[rank] / sum(shares)), 1, 0.03) << "rank " << rank;
        EXPECT_LT(replicated[rank], 0.01 * sum(own));
    }

    double weights = 0, padded = 0;  // to the GPU's tiles, which are the larger
    for (const Placement& placement : compiled.program->placements()) {
        const Weight& weight = *placement.weight;
        weights += static_cast<double>(weight.rows()) * weight.inputs();
        padded += static_cast<double>(round_up(weight.rows(), 16)) * round_up(weight.cols(), 64);
        ASSERT_FALSE(weight.reordered());
    }
    EXPECT_LT(padded / weights, 1.01);
}

TEST(Balance, OfTheQwen35BInAutoRoundIsWithin3PercentWithUnder1PercentOfPadding) {
    const SyntheticModel model = qwen_35b(kAutoRound, {Codes::bf16});
    for (const std::vector<double>& shares : {std::vector<double>{1, 1}, {3, 1}, {1, 1, 1}, {3, 1, 1, 1, 1}})
        expect_balanced_and_unpadded(model, shares);
}

// Its experts are two blocks wide, so most ranks sit out most layers.
TEST(Balance, OfTheQwen35BInKQuantsLikewise) {
    const SyntheticModel model = qwen_35b(kQ4K, kQ6K);
    for (const std::vector<double>& shares :
         {std::vector<double>{3, 1}, {1, 1, 1}, {3, 1, 1, 1, 1}, std::vector<double>(7, 1)})
        expect_balanced_and_unpadded(model, shares);
}

TEST(Balance, OfGptOss20BLikewise) {
    const SyntheticModel model = gpt_oss_20b();
    for (const std::vector<double>& shares : common_shares()) expect_balanced_and_unpadded(model, shares);
    expect_balanced_and_unpadded(model, std::vector<double>(8, 1));
}

TEST(Balance, OfTheCacheIsKeptThoughWindowedLayersAlternateWithFullOnes) {
    SyntheticModel model(64, 64, true, {Codes::f16}, false);
    model.weights = [](int rows, int inputs) { return shape_alone({Codes::f16}, rows, inputs); };
    for (int layer = 0; layer < 8; ++layer)
        model.add_layer(model.attention(3, 3, 64, {.window = layer % 2 ? 0 : 8}), GatedMlp{model.mlp(128)});
    const SplitModel split = model.split(tensor_split(model, cpu_device(1), {1, 1}));
    for (const Split::Part& rank : split.split.stages[0].ranks) {
        int heads = 0;
        for (const State& state : rank.graph.states) heads += state.window ? 0 : state.kv_heads;
        EXPECT_EQ(heads, 6);
    }
}

TEST(Balance, ActOrderMlpsAreCutBetweenTheirGroupsAndNeedNoFiller) {
    Random random(3);
    SyntheticModel model(64, 64, true, {Codes::f16}, true);
    model.weights = [&](int rows, int inputs) {
        std::vector<int> order(inputs);
        for (int col = 0; col < inputs; ++col) order[col] = col * 37 % inputs;
        return weight_from_rows(inputs == 1024 ? "down" : "other", random.rows(kAutoRound, rows, inputs), order,
                                inputs);
    };
    model.add_layer(model.attention(2, 2, 32), GatedMlp{model.mlp(1024)});
    int shards = 0;
    const SplitModel split = model.split(tensor_split(model, cpu_device(1), {1, 1, 1}));
    for (const Split::Part& rank : split.split.stages[0].ranks) {
        for (const WeightPtr& weight : rank.graph.weights()) {
            if (weight->name() != "down") continue;
            EXPECT_EQ(weight->cols(), weight->inputs());
            EXPECT_EQ(weight->type(), kAutoRound);
            ++shards;
        }
    }
    EXPECT_EQ(shards, 3);
}

TEST(Divider, RotatesWhatIsLeftOver) {
    Divider divider({1, 1, 1});
    for (int turn = 0; turn < 6; ++turn) {
        const std::vector<RowRange> ranges = divider.divide(256, 64, 1);
        for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(ranges[rank].count, rank == turn % 3 ? 128 : 64) << turn;
    }
}

}  // namespace
}  // namespace kerf::test
