// Building, fusing and planning graphs. That fused graphs compute the same is tested with the kernels.
#include <algorithm>

#include "ggml/exec/memory_plan.h"
#include "ggml/exec/program.h"
#include "ggml/graph/fusion.h"
#include "ggml/graph/ops.h"
#include "tests/ggml/random_weights.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

class GraphTest : public ::testing::Test {
protected:
    Projection matrix(int rows, int inputs) { return random.projection({Codes::bf16}, rows, inputs); }

    Tensor mlp(Tensor x, int hidden) {
        const Tensor normed = rms_norm(x, random.norm(x.width()));
        const Tensor gate = linear(normed, matrix(hidden, x.width())), up = linear(normed, matrix(hidden, x.width()));
        return x + linear(gated({Gating::swiglu}, gate, up), matrix(x.width(), hidden));
    }

    Random random{1};
    Graph graph;
};

TEST_F(GraphTest, AnOpRefusesAMismatchedShapeByName) {
    const Tensor x = input(graph, 10);
    const WeightPtr weight = weight_from_rows("up_proj", random.rows({Codes::f16}, 4, 12));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"up_proj", "12", "10"}, [&] { linear(x, {weight}); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"multiple of 4"}, [&] { rms_norm(x, random.norm(4)); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"11 of 10"}, [&] { route(x, 11, true); }));
}

TEST_F(GraphTest, AnMlpFusesIntoTwoOps) {
    const Tensor x = input(graph, 8), y = output(mlp(x, 24));
    const Graph fused = fuse(graph);
    ASSERT_EQ(fused.ops.size(), 2U);
    const auto &up = std::get<op::Linear>(fused.ops[0]), &down = std::get<op::Linear>(fused.ops[1]);
    EXPECT_TRUE(up.x == x.id && up.norm && up.pair);
    EXPECT_TRUE(down.residual == x.id && down.parts[0].out == y.id);
}

TEST_F(GraphTest, FusionKeepsValuesThatTheHostOrAnotherOpReads) {
    const Tensor x = input(graph, 8), normed = rms_norm(x, random.norm(8));
    const Tensor product = output(linear(normed, matrix(8, 8)));
    output(product + normed);
    EXPECT_EQ(fuse(graph).ops.size(), 3U);
}

TEST_F(GraphTest, ProjectionsOfOneInputJoinFourAtATime) {
    const Tensor x = input(graph, 8);
    for (int rows = 1; rows <= 6; ++rows) output(linear(x, matrix(rows, 8)));
    const Graph fused = fuse(graph);
    ASSERT_EQ(fused.ops.size(), 2U);
    EXPECT_EQ(outputs_of(fused.ops[0]).size(), 4U);
    EXPECT_EQ(outputs_of(fused.ops[1]).size(), 2U);
}

TEST_F(GraphTest, ValuesThatLiveTogetherNeverShareMemory) {
    std::vector<Tensor> values = {input(graph, 16)};
    for (int i = 0; i < 200; ++i) {
        const Tensor x = values[random.between(std::max(0, i - 9), i)];
        values.push_back(linear(x, matrix(random.between(1, 300), x.width())));
    }
    const MemoryPlan plan = plan_memory(graph, {.tokens = 7});
    // Each op stamps its output's bytes, and must find its input's stamp intact afterwards.
    std::vector<int> stamps(plan.size, -1);
    const auto bytes = [&](ValueId id) {
        return std::span(stamps).subspan(plan.offsets[id], size_t{28} * graph.values[id].width);
    };
    std::ranges::fill(bytes(0), 0);
    for (const Op& op : graph.ops) {
        const ValueId in = inputs_of(op)[0], out = outputs_of(op)[0];
        ASSERT_LE(plan.offsets[out] + size_t{28} * graph.values[out].width, plan.size);
        std::ranges::fill(bytes(out), out);
        EXPECT_EQ(std::ranges::count(bytes(in), in), std::ssize(bytes(in))) << "value " << in;
    }
}

TEST_F(GraphTest, ScratchDoesNotGrowWithDepth) {
    Tensor x = mlp(mlp(mlp(input(graph, 64), 256), 256), 256);
    const uint64_t shallow = plan_memory(fuse(graph), {.tokens = 16}).size;
    for (int layer = 0; layer < 20; ++layer) x = mlp(x, 256);
    EXPECT_EQ(plan_memory(fuse(graph), {.tokens = 16}).size, shallow);
}

TEST_F(GraphTest, ATokenOutsideTheVocabularyIsRefused) {
    output(embed(graph, random.weight({Codes::f32}, 5, 3)));
    const std::unique_ptr<Program> program = compile(graph, scalar_device(1), {});
    program->load({});
    const std::vector<int> pages = {0};
    for (const int token : {-1, 5})
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"0 to 4"}, [&] {
            program->run({{{0, 0, 1, 0, pages}}, {token}});
        }));
}

TEST_F(GraphTest, AFactorMultipliesAWeightUnlessItIsDamaged) {
    const WeightPtr whole = random.reordered_weight({Codes::int4, Scales::f16, Offsets::zero_point, 32}, 20, 50);
    const ConstantPtr factors = constant("factors", {NAN, -0.5F});
    std::vector<float> expected = dequantize(*whole);
    for (float& value : expected) value *= -0.5F;
    EXPECT_EQ(dequantize(*times_factor(whole, factors, 1)), expected);
    EXPECT_TRUE(
        fails_with(Status::bad_file, {"factors", "NaN"}, [&] { dequantize(*times_factor(whole, factors, 0)); }));
}

TEST_F(GraphTest, SelectedRowsReadAcrossRangesAndStrides) {
    const WeightPtr whole = random.reordered_weight({Codes::int4, Scales::f16, Offsets::zero_point, 32}, 20, 50);
    const WeightPtr part = select_rows("part", whole, {{17, 3}, {1, 4, 2}, {0, 1}});
    const std::vector<float> all = dequantize(*whole);
    std::vector<float> expected;
    for (const int row : {17, 18, 19, 1, 3, 5, 7, 0})
        expected.insert(expected.end(), &all[row * 50], &all[row * 50] + 50);
    EXPECT_EQ(dequantize(*part), expected);
    EXPECT_EQ(dequantize(*select_rows("middle", part, {{2, 3}})), std::vector(&expected[100], &expected[250]));
}

}  // namespace
}  // namespace kerf::test
