// A long step that a split cuts into pieces gives what the whole step gives.
#include "ggml/graph/step_pieces.h"

#include <numeric>

#include "tests/ggml/random_weights.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"

namespace kerf::test {
namespace {

constexpr Capacity kCapacity{.tokens = 320, .outputs = 8, .slots = 3, .context = 640};

// The logits of a prompt, of a decode beside two more prompts, and of a decode of each.
std::vector<float> outputs_of(const Model& model, const Partition& partition) {
    SplitModel split = model.split(partition);
    Runner runner(split.split, kCapacity);
    Random random(1);
    std::vector<float> all;
    const std::vector<std::vector<Runner::Feed>> steps = {
        {{0, 257, 1}}, {{0, 1, 1}, {1, 100, 2}, {2, 219, 3}}, {{0, 1, 1}, {1, 1, 1}, {2, 1, 1}}};
    for (const std::vector<Runner::Feed>& feeds : steps) {
        std::vector<int> tokens;
        for (const Runner::Feed& feed : feeds)
            for (int i = 0; i < feed.length; ++i) tokens.push_back(random.between(0, model.info().vocabulary - 1));
        const std::vector<float> rows = runner.step(feeds, {}, {&split.split.whole, split.logits}, tokens);
        all.insert(all.end(), rows.begin(), rows.end());
    }
    return all;
}

// Models with experts are compared by their median row, since rounding may change a token's experts.
void expect_the_same_in_pieces(const std::function<Partition(const Model&)>& partition_of, const Thresholds& thresholds,
                               double tolerance) {
    for (const char* name : {"llama", "qwen3_windowed", "qwen3_5_text", "qwen3_5_moe", "qwen4_exp"}) {
        const std::unique_ptr<Model> model = Fixture(name).describe();
        Partition partition = partition_of(*model);
        const std::vector<float> expected = outputs_of(*model, partition);
        partition.thresholds = thresholds;
        const std::vector<double> errors =
            row_errors(outputs_of(*model, partition), expected, model->info().vocabulary);
        EXPECT_LT(model->info().has_experts ? median(errors) : worst(errors), tolerance) << name;
    }
}

TEST_P(EveryBackend, APipelineOfLayersGivesTheLogitsOfTheWholeStep) {
    expect_the_same_in_pieces([&](const Model& model) { return two_stages(model, device(), device()); },
                              {.pipeline_tokens = 16},
                              device().kind == Device::scalar ? kPreciseTolerance : kTunedTolerance);
}

TEST_P(TunedBackend, RanksThatOverlapTwoHalvesGiveTheLogitsOfTheWholeStep) {
    if (device().kind != Device::cuda) GTEST_SKIP() << "only cards overlap their exchanges";
    for (const std::vector<double>& shares : {std::vector<double>{1, 1}, {3, 1, 1}})
        expect_the_same_in_pieces([&](const Model& model) { return tensor_split(model, device(), shares); },
                                  {.overlap_tokens = 128}, kTunedTolerance);
}

Step step_of(const std::vector<kerf::Run>& runs) {
    Step step{runs};
    for (const kerf::Run& run : runs) step.tokens.resize(step.tokens.size() + run.length);
    std::iota(step.tokens.begin(), step.tokens.end(), 0);
    return step;
}

TEST(CutStep, FeedsEachSequenceItsTokensInOrderAndLeavesAllOutputsToTheLastPiece) {
    const Step step = step_of({{.slot = 2, .start = 9, .length = 4, .outputs = 4, .drafts = 3},
                               {.slot = 0, .start = 5, .length = 100, .outputs = 0},
                               {.slot = 1, .start = 0, .length = 296, .outputs = 2}});
    const std::vector<Step> pieces = cut_step(step, 3);
    ASSERT_EQ(pieces.size(), 3);
    std::vector<int> positions = {5, 0, 9}, next_tokens = {4, 104, 0};  // by slot
    for (const Step& piece : pieces) {
        EXPECT_NEAR(piece.tokens.size(), 133, kPieceMultiple);
        EXPECT_EQ(piece.outputs(), &piece == &pieces.back() ? 6 : 0);
        auto token = piece.tokens.begin();
        for (const kerf::Run& run : piece.runs) {
            EXPECT_EQ(std::exchange(positions[run.slot], run.start + run.length), run.start);
            for (int i = 0; i < run.length; ++i) EXPECT_EQ(*token++, next_tokens[run.slot]++);
        }
    }
    EXPECT_EQ(next_tokens, (std::vector{104, 400, 4}));
    EXPECT_EQ(pieces.back().runs.size(), 3);
}

TEST(CutStep, LeavesAStepWholeIfAllItsTokensAreOutputs) {
    EXPECT_EQ(cut_step(step_of({{.length = 512, .outputs = 512}}), 4).size(), 1);
}

}  // namespace
}  // namespace kerf::test
