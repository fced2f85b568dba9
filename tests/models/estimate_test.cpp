// How the planner's estimates rank the ways to use two GeForce cards.
#include "models/plan/estimate.h"

#include <gtest/gtest.h>

#include "ggml/exec/known_cards.h"
#include "tests/models/fixture.h"

namespace kerf::test {
namespace {

// Qwen3.6-27B and Qwen3.6-35B-A3B, in 4 bits.
constexpr Workload kDense{
    .layers = 64, .width = 5120, .vocabulary = 248320, .dense_bytes = 15e9, .multiply_adds = 24e9};
constexpr Workload kSparse{.layers = 40,
                           .width = 2048,
                           .vocabulary = 248320,
                           .dense_bytes = 1.3e9,
                           .expert_bytes = 18e9,
                           .chosen_share = 8.0 / 256,
                           .multiply_adds = 2.4e9,
                           .expert_multiply_adds = 1e9};

Device card(const char* name, double link = 10e9) {
    Device device = known_card(name, "the test");
    device.int8_activations = true;
    device.speeds.link = link;
    return device;
}

Estimate on_two(const Workload& work, SplitMode mode, double link) {
    return estimate(work, {card("sm_86", link), card("sm_86", link)}, mode, {0.5, 0.5});
}

TEST(Estimates, FavourTensorsOnAFastLinkAndLayersOnASlowOne) {
    const auto tensors_win = [](double link) {
        return on_two(kDense, SplitMode::tensor, link).round_seconds() <
               on_two(kDense, SplitMode::layer, link).round_seconds();
    };
    EXPECT_TRUE(tensors_win(10e9));
    EXPECT_FALSE(tensors_win(0.8e9));
}

// Each piece of a prompt reads all experts again, so a sparse model's is left whole, and its stages take turns.
TEST(Estimates, LetASecondStageSpeedUpADenseModelsPromptsOnAnyLink) {
    const auto gain = [](const Workload& work, double link) {
        return on_two(work, SplitMode::layer, link).prefill /
               estimate(work, {card("sm_86")}, SplitMode::layer, {1}).prefill;
    };
    for (const double link : {10e9, 2.8e9, 0.8e9}) EXPECT_GT(gain(kDense, link), 1.3);
    EXPECT_NEAR(gain(kSparse, 10e9), 1, 0.05);
}

TEST(Estimates, GiveUnequalCardsWorkByTheirSpeedAndNearlyEqualOnesTheSame) {
    EXPECT_EQ(shares_by_speed(kDense, {card("sm_120"), card("sm_86")}), (std::vector{1, 0.5}));
    Device slower = card("sm_86");
    slower.speeds.memory *= 0.95;
    EXPECT_EQ(shares_by_speed(kDense, {slower, card("sm_86")}), (std::vector{1.0, 1.0}));
}

TEST(Estimates, CutShorterStepsInHalvesTheSlowerTheLink) {
    const auto overlap_tokens = [](double link) {
        return thresholds_for(kSparse, {card("sm_86", link), card("sm_86", link)}, 1).overlap_tokens;
    };
    EXPECT_LT(overlap_tokens(2.8e9), overlap_tokens(25e9));
}

TEST(Estimates, CutNoStepInHalvesWhereLayersShareKeys) {
    const Workload work = Workload::of(*Fixture("gemma4_e2b").describe());
    EXPECT_EQ(thresholds_for(work, {card("sm_86"), card("sm_86")}, 1).overlap_tokens, INT32_MAX);
}

TEST(Estimates, LeaveLongerStepsToTheCpuTheSlowerTheLink) {
    constexpr double kCpu = 200e9;
    EXPECT_EQ(most_mailed_tokens(kSparse, card("sm_89", 12e9), kCpu), 256);
    EXPECT_EQ(most_mailed_tokens(kSparse, card("sm_89", 50e9), kCpu), 64);
}

TEST(Estimates, KnowThatOnOneCardAPromptSkipsTheLayersThatShareKeys) {
    EXPECT_EQ(Workload::of(*Fixture("gemma4").describe()).skipped_share, 0);
    EXPECT_GT(Workload::of(*Fixture("gemma4_e2b").describe()).skipped_share, 4.0 / 7);  // and a part of the third
    Workload work = kDense;
    work.skipped_share = 0.75;
    const auto on_one = [](const Workload& of) {
        return estimate(of, {card("sm_86")}, SplitMode::tensor, {1}).prefill;
    };
    EXPECT_DOUBLE_EQ(on_one(work), 4 * on_one(kDense));
    EXPECT_EQ(on_two(work, SplitMode::layer, 10e9).prefill, on_two(kDense, SplitMode::layer, 10e9).prefill);
    // Ranks skip nothing either, and cannot hide their exchanges.
    EXPECT_LT(on_two(work, SplitMode::tensor, 10e9).prefill, on_two(kDense, SplitMode::tensor, 10e9).prefill);
}

TEST(Estimates, CountOnlyTheExpertsThatAStepChooses) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5_moe").describe();
    const Workload work = Workload::of(*model);
    double experts = 0;
    for (const ModelSizes::Layer& layer : model->info().sizes.layers) experts += layer.routed_experts;
    EXPECT_NEAR(work.expert_bytes, experts, 1);
    EXPECT_NEAR(work.bytes_read(1), work.dense_bytes + work.chosen_share * experts, 1);
    EXPECT_NEAR(work.bytes_read(1000), work.dense_bytes + experts, 1);
    EXPECT_GT(work.multiply_adds, work.expert_multiply_adds);
}

}  // namespace
}  // namespace kerf::test
