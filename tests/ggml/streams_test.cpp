// A residual of several streams, and the n-gram embeddings that join it. The scalar kernels are the oracle for the
// others; the models' tests hold them to transformers.
#include <algorithm>
#include <numeric>

#include "ggml/graph/fusion.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

constexpr WeightType kF16{Codes::f16}, kInt8{Codes::int8, Scales::f16, Offsets::none, 32};
constexpr WeightType kQ4K{Codes::int4, Scales::two_level, Offsets::minimum, 32},
    kQ5{Codes::int5, Scales::f16, Offsets::none, 32};

const std::vector<int> kSteps = {1, 2, 3, 8, 9, 1, 37};
const int kTokens = std::accumulate(kSteps.begin(), kSteps.end(), 0);

struct Streams {
    Graph graph;
    Random random{9};
    std::map<ValueId, std::vector<float>> data;

    Tensor feed(int width, float deviation = 1) {
        const Tensor x = input(graph, width);
        data[x.id] = random.normals(static_cast<size_t>(kTokens) * width, deviation);
        return x;
    }

    // The gains make up for the division by the number of streams, so that the sigmoids are far from constant.
    StreamMixer mixer(int streams, int size, int rank, const WeightType& down, const WeightType& up) {
        const int width = streams * size;
        return {.streams = streams,
                .norm = {random.constant(width, 1, static_cast<float>(streams)), 1e-2F},
                .down = random.projection(down, rank, width),
                .up = random.projection(up, width, rank),
                .inject = random.projection(down, streams, width)};
    }

    // f16 operands round by 0.03%, and activations in 8 bits by up to 1%.
    void expect_scalar_results(const Device& device, const std::vector<Tensor>& results, bool has_integers) {
        const Runner::Inputs inputs(data.begin(), data.end());
        const bool rounds = has_integers && (device.kind == Device::cpu || device.int8_activations);
        for (const Tensor result : results)
            EXPECT_LT(worst_error(run_sequence(device, result, kSteps, inputs),
                                  run_sequence(scalar_device(1), result, {kTokens}, inputs), result.width()),
                      rounds ? 3e-2 : 2e-3)
                << "value " << result.id;
    }
};

struct MixerCase {
    int streams, size, rank;
    WeightType down, up;
};

// On a GPU the first three take the kernels for a few tokens: with one span, an odd number, and ranks that end inside
// one.
TEST_P(TunedBackend, MixersMatchTheScalarKernelsAtAnyShape) {
    for (const auto& [streams, size, rank, down, up] : {MixerCase{4, 128, 40, kF16, {Codes::bf16}},
                                                        {4, 384, 320, kQ4K, kQ5},
                                                        {4, 256, 129, {Codes::f32}, kInt8},
                                                        {3, 42, 10, kF16, kF16},
                                                        {2, 1301, 7, kInt8, kF16}}) {
        SCOPED_TRACE(testing::Message() << streams << " streams of " << size);
        Streams model;
        StreamMixer mixer = model.mixer(streams, size, rank, down, up);
        const Tensor repeated = repeat_streams(model.feed(size), streams);
        const StreamReading first = read_streams(repeated, mixer);
        const Tensor written = write_streams(repeated, model.feed(size, 300), first.gates);
        const StreamReading second = read_streams(written, mixer);
        mixer.inject = {};
        const Tensor last = read_streams(model.feed(streams * size, 0.1F), mixer).x;
        model.expect_scalar_results(device(), {first.x, written, second.x, second.gates, last},
                                    !is_float(down.codes) || !is_float(up.codes));
    }
}

// Only a GPU's kernels change with the size.
TEST_P(TunedBackend, AMixerOfAPublishedSizeMatchesTheScalarKernel) {
    if (device().kind != Device::cuda) GTEST_SKIP();
    Streams model;
    const Tensor written = write_streams(model.feed(4 * 2560), model.feed(2560), model.feed(4));
    const StreamReading reading = read_streams(written, model.mixer(4, 2560, 320, kQ4K, kQ5));
    model.expect_scalar_results(device(), {reading.x, reading.gates}, true);
}

TEST_P(TunedBackend, AMixerTakesReorderedColumnsAndBiases) {
    Streams model;
    StreamMixer mixer = model.mixer(4, 128, 48, kInt8, kInt8);
    mixer.down.weight = model.random.reordered_weight(kInt8, 48, 512);
    mixer.up.bias = model.random.constant(512);
    model.expect_scalar_results(device(), {read_streams(model.feed(512), mixer).x}, true);
}

TEST_P(TunedBackend, TheOtherOpsOnStreamsMatchTheScalarKernels) {
    for (const auto& [streams, size] : {std::pair{4, 128}, {3, 43}, {1, 1400}}) {
        SCOPED_TRACE(testing::Message() << streams << " streams of " << size);
        Streams model;
        const int width = streams * size;
        const Tensor x = model.feed(width), keys = model.feed(width, 5), value = model.feed(size, 0.2F);
        const Norm coarse{model.random.constant(width, 0.3F, 1), 1e-2F};
        const GatedStreams gated =
            gate_streams(x, keys, value, model.random.norm(width), model.random.norm(width), coarse);
        const Tensor projected = project_streams(x, coarse, model.random.projection(kF16, size, size, true));
        model.expect_scalar_results(device(), {gated.sum, gated.normalized, write_streams(projected, value)}, false);
    }
}

TEST(Fusion, AMixerTakesOverTheWriteBeforeItUnlessAnotherOpReadsThatFirst) {
    for (const bool is_read_first : {false, true}) {
        Streams model;
        const Tensor x = repeat_streams(model.feed(8), 2);
        if (is_read_first) output(x + x);
        output(read_streams(x, model.mixer(2, 8, 4, kF16, kF16)).x);
        EXPECT_EQ(fuse(model.graph).ops.size(), is_read_first ? 3U : 1U);
    }
}

// Row r of its table is the one number r.
struct Ngrams {
    static constexpr int kBoundary = 5, kImage = 77;
    static constexpr int64_t kFirst = 23'703'573'157'769, kSecond = 20'109'073'645'365, kThird = 8'052'911'324'071;
    Graph graph;
    Tensor rows;

    Ngrams() {
        NgramTable table{.multipliers = {kFirst, kSecond, kThird},
                         .heads = {{0, 101}, {101, 103}},
                         .boundary = kBoundary,
                         .image_token = kImage};
        for (const auto& [first, count] : {std::pair{0, 90}, {90, 1}, {91, 120}}) {
            WeightRows shard;
            shard.reset({Codes::f32}, count, 1);
            auto* const values = reinterpret_cast<float*>(shard.codes.data());
            std::iota(values, values + count, static_cast<float>(first));
            table.shards.push_back(weight_from_rows("shard", shard));
        }
        rows = output(embed_ngrams(graph, std::make_shared<NgramTable>(table)));
    }

    // Of the tokens from `first` on.
    static std::vector<float> expected(const std::vector<int>& tokens, size_t first) {
        std::vector<float> all;
        for (size_t at = first; at < tokens.size(); ++at) {
            const int one_back = at > 0 ? tokens[at - 1] : kBoundary;
            const int two_back = at > 1 && one_back != kBoundary ? tokens[at - 2] : kBoundary;
            const int64_t pair = tokens[at] * kFirst ^ one_back * kSecond;
            all.insert(all.end(),
                       {static_cast<float>(pair % 101), static_cast<float>(101 + (pair ^ two_back * kThird) % 103)});
        }
        return all;
    }
};

TEST_P(EveryBackend, NgramsFollowASequenceThroughStepsDraftsAndCopiesOfItsSlot) {
    const Ngrams model;
    Random random(2);
    Runner runner(model.graph, device(), {.tokens = 200, .outputs = 200, .slots = 2, .context = 512, .drafts = 9});
    std::vector<int> sequence;
    for (const auto& [length, drafts, kept] :
         {std::array{1, 0, 0}, {3, 2, 0}, {200, 0, 0}, {2, 2, 1}, {10, 9, 9}, {1, 0, 0}, {4, 3, 2}, {12, 0, 0}}) {
        const size_t start = sequence.size();
        for (int i = 0; i < length; ++i)
            sequence.push_back(random.between(0, 3) ? random.between(0, 248'319) : Ngrams::kBoundary);
        EXPECT_EQ(runner.step({{.slot = 1, .length = length, .drafts = drafts}}, {}, model.rows,
                              {sequence.end() - length, sequence.end()}),
                  Ngrams::expected(sequence, start));
        runner.keep_drafts({kept});
        sequence.resize(sequence.size() - drafts + kept);

        std::vector<uint8_t> state(runner.program().state_bytes(StateOf::slot));
        runner.program().read_state(StateOf::slot, 1, state);
        runner.program().write_state(StateOf::slot, 1, std::vector<uint8_t>(state.size()));
        runner.program().write_state(StateOf::slot, 0, state);
        runner.program().copy_state(StateOf::slot, 0, 1);
    }
    runner.restart(1);
    EXPECT_EQ(runner.step({{1, 2}}, {}, model.rows, {8, 9}), Ngrams::expected({8, 9}, 0));
}

TEST_P(EveryBackend, AnImagesCellCountsAsItsPlaceholderInNgrams) {
    const Ngrams model;
    const std::unique_ptr<Program> program = compile(model.graph, device(), {.tokens = 3});
    program->load({});
    const float cell = 0;
    const std::vector<int> pages = {0};
    program->run({.runs = {{.length = 3, .outputs = 1, .pages = pages}},
                  .tokens = {8, 0, 9},
                  .embeddings = {nullptr, &cell, nullptr}});
    std::vector<float> got(6);
    program->read(model.rows.id, got);
    EXPECT_EQ(got, Ngrams::expected({8, Ngrams::kImage, 9}, 0));
}

}  // namespace
}  // namespace kerf::test
