// Gemma 4 E2B and E4B: layers that share keys and values, and a table that stays in its file. Where sequences are
// longer than the fixtures', the oracle is one scalar device with every token an output, which transformers vouches
// for.
#include <algorithm>
#include <fstream>

#include "ggml/graph/fusion.h"
#include "ggml/multi/link.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

constexpr const char* kNames[] = {"gemma4_e2b", "gemma4_e4b"};

double tolerance_of(const Device& device) {
    return device.kind == Device::scalar ? kPreciseTolerance : kTunedTolerance;
}

// Runs of three sequences that wrap the rings: with few outputs or none, so that their leading tokens skip the last
// layers, and with many. One step has drafts, of which some are taken back.
void expect_long_runs_to_agree(const Model& model, const Partition& partition) {
    constexpr int kLength = 600, kKeptDrafts = 2;
    static const std::vector<std::vector<Runner::Feed>> steps = {
        {{0, 190, 1}, {1, 140, 3}},
        {{0, 1, 1}, {1, 150, 0}, {2, 170, 1}},
        {{0, 140, 140}, {1, 130, 130}, {2, 1, 1}},
        {{0, 200, 0}},
        {{.slot = 2, .length = 6, .outputs = 6, .drafts = 5}, {1, 135, 1}},
        {{0, 1, 1}, {1, 1, 1}, {2, 1, 1}},
        {{0, 9, 2}, {2, 30, 1}}};
    const int vocabulary = model.info().vocabulary;
    const auto token_at = [&](int position) { return static_cast<int>(mix_bits(position) % vocabulary); };
    std::vector<int> sequence(kLength);
    for (int position = 0; position < kLength; ++position) sequence[position] = token_at(position);
    const std::vector<float> all = logits_of(model, scalar_device(1), sequence, {kLength});

    SplitModel split = model.split(partition);
    Runner runner(split.split, {.tokens = 330, .outputs = 280, .slots = 3, .context = kLength, .drafts = 5});
    int positions[3] = {};
    std::vector<float> got, expected;
    for (const std::vector<Runner::Feed>& feeds : steps) {
        std::vector<int> tokens;
        for (const Runner::Feed& feed : feeds) {
            int& position = positions[feed.slot];
            for (int i = 0; i < feed.length; ++i) tokens.push_back(token_at(position++));
            const auto end = all.begin() + ptrdiff_t{position} * vocabulary;
            expected.insert(expected.end(), end - ptrdiff_t{feed.outputs} * vocabulary, end);
        }
        const std::vector<float> rows = runner.step(feeds, {}, {&split.split.whole, split.logits}, tokens);
        got.insert(got.end(), rows.begin(), rows.end());
        if (feeds[0].drafts == 0) continue;
        runner.keep_drafts({kKeptDrafts, 0});
        positions[feeds[0].slot] -= feeds[0].drafts - kKeptDrafts;
    }
    EXPECT_LT(worst_error(got, expected, vocabulary), tolerance_of(partition.devices[0])) << split.split.cut;
}

TEST_P(EveryBackend, SharedKeysSurviveLongRunsAndDrafts) {
    const std::unique_ptr<Model> model = Fixture("gemma4_e2b").describe();
    expect_long_runs_to_agree(*model, tensor_split(*model, device(), {1}));
}

TEST_P(TunedBackend, SharedKeysSurviveThemInPiecesOfASplitToo) {
    const std::unique_ptr<Model> model = Fixture("gemma4_e2b").describe();
    Partition by_tensors = tensor_split(*model, device(), {1, 1});
    by_tensors.thresholds.overlap_tokens = 128;
    EXPECT_EQ(model->split(by_tensors).split.stages[0].link->overlap_tokens(), INT32_MAX);  // it shares a ring
    expect_long_runs_to_agree(*model, by_tensors);
    expect_long_runs_to_agree(*model, {.devices = by_tensors.devices,
                                       .stages = {{{0}, {1}, 3}, {{1}, {1}, 4}},
                                       .thresholds = {.pipeline_tokens = 16}});
}

// Only the global layers share here, so cards do cut these steps in two, and each half looks up its own rows.
TEST_P(TunedBackend, SharedKeysWithoutAWindowSurviveOverlappedHalves) {
    Fixture fixture("gemma4_e4b");
    fixture.config.set("num_kv_shared_layers", 1);
    for (const std::string part : {"k_proj", "v_proj", "k_norm"})
        fixture.tensors["model.layers.3.self_attn." + part + ".weight"] =
            fixture.tensors.at("model.layers.2.self_attn." + part + ".weight");
    const std::unique_ptr<Model> model = fixture.describe();
    Partition partition = tensor_split(*model, device(), {1, 1});
    partition.thresholds.overlap_tokens = 128;
    ASSERT_EQ(model->split(partition).split.stages[0].link->overlap_tokens(), 128);
    expect_long_runs_to_agree(*model, partition);
}

// Three stages at every pair of boundaries. They take turns at having ranks.
TEST(SharedKeys, MatchTransformersWhereverStagesPartTheLayers) {
    for (const char* name : kNames) {
        Fixture fixture(name);
        const std::unique_ptr<Model> model = fixture.describe();
        fixture.tokens.resize(30);
        fixture.logits.resize(fixture.tokens.size() * model->info().vocabulary);
        const auto layers = static_cast<int>(model->info().sizes.layers.size());
        for (int second = 0; second <= layers; ++second) {
            for (int third = second; third <= layers; ++third) {
                Partition partition{std::vector(3, scalar_device(1)),
                                    {{{0}, {1}, second}, {{1}, {1}, third - second}, {{2}, {1}, layers - third}}};
                Partition::Stage& with_ranks = partition.stages[(second + third) % 3];
                with_ranks.devices = {0, 1, 2};
                with_ranks.shares = {1, 9, 4};
                EXPECT_LT(worst_error(logits_of(*model, partition, fixture.tokens, {27, 1, 2}), fixture.logits,
                                      model->info().vocabulary),
                          kPreciseTolerance)
                    << name << ": " << model->split(partition).split.cut;
            }
        }
    }
}

// As in a plan that leaves the first layers to the CPU.
TEST_P(TunedBackend, SharedKeysReachRanksFromAnEarlierStage) {
    for (const char* name : kNames) {
        const Fixture fixture(name);
        const std::unique_ptr<Model> model = fixture.describe();
        Partition partition = tensor_split(*model, device(), {1, 1});
        partition.devices.push_back(cpu_device(1));
        partition.stages[0].layers -= 3;
        partition.stages.insert(partition.stages.begin(), {{2}, {1}, 3});
        EXPECT_LT(worst_error(logits_of(*model, partition, fixture.tokens, {70, 1, 1, 8, 3}), fixture.logits,
                              model->info().vocabulary),
                  kTunedTolerance)
            << name;
    }
}

// The per-layer input adds a slice, two products and a sum to the seven ops of a dense layer.
TEST(SharedKeys, TakeNoCacheAndNoOpOfTheirOwnAndAPromptSkipsTheirLayers) {
    Graph graph;
    output(Fixture("gemma4_e2b").describe()->build(graph));
    graph = fuse(graph);
    constexpr size_t kLayerOps = 11, kBeforeLayers = 6, kAfterLayers = 3;
    EXPECT_EQ(graph.states.size(), 3);
    EXPECT_EQ(graph.ops.size(), kBeforeLayers + 7 * kLayerOps + kAfterLayers);
    EXPECT_EQ(graph.remembering_ops(), kBeforeLayers + 2 * kLayerOps + 2);  // to the third layer's attention
}

TEST(SharedKeys, AndThePerLayerTableLeaveWeightsUnloadedWhichIsNoted) {
    const Fixture fixture("gemma4_e2b");
    for (const auto& model : {fixture.describe(), describe(fixture.folder / "model.gguf")}) {
        Graph graph;
        model->build(graph);
        for (const WeightPtr& weight : graph.weights())
            for (const char* unloaded : {"tokens_per_layer", "per_layer_token", "3.self_attn.k_proj", "3.attn_k"})
                EXPECT_EQ(weight->name().find(unloaded), std::string::npos) << weight->name();
        const std::string notes = join(model->info().notes, "\n");
        EXPECT_NE(notes.find("keys and values from layer 3 on"), std::string::npos) << notes;
        EXPECT_NE(notes.find("read from the file"), std::string::npos) << notes;
    }
}

TEST_P(EveryBackend, APerLayerTableWhoseFileIsCutShortOrOverwrittenIsAnError) {
    const Fixture fixture("gemma4_e2b");
    for (const bool is_cut : {true, false}) {
        const TempFolder folder;
        const std::filesystem::path file = folder.path() / "model.gguf";
        std::filesystem::copy_file(fixture.folder / "model.gguf", file);
        std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) - std::chrono::hours(1));
        Graph graph;
        const Tensor logits = output(describe(file)->build(graph));
        Runner runner(graph, device(), {});
        runner.step({{0, 1}}, {}, logits, {100});
        if (is_cut)
            std::filesystem::resize_file(file, 0);
        else
            std::fstream(file) << "GGUF";
        EXPECT_TRUE(fails_with(Status::io, {"model.gguf", "changed"}, [&] { runner.step({{0, 1}}, {}, logits, {7}); }));
    }
}

}  // namespace
}  // namespace kerf::test
