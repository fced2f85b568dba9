// The ops that remember a sequence: attention, convolution and the delta rule. The scalar kernels are the oracle here;
// the models' tests hold them to transformers.
#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

// q, k, v and the probabilities are each rounded to f16 (0.03%); scores of a few units magnify the first two.
constexpr double kF16Tolerance = 3e-3;
// E4M3 rounds keys and values by 2.7% on average, which the scores magnify likewise.
constexpr double kFp8Tolerance = 0.12;
// The recurrent ops stay in f32, and differ from the oracle in the order of their sums and in their exponentials.
constexpr double kF32Tolerance = 5e-5;

struct Sequence {
    Graph graph;
    Random random{7};
    std::map<ValueId, std::vector<float>> data;
    int tokens;

    explicit Sequence(int length) : tokens(length) {}

    Tensor feed(int width, float deviation = 1) {
        const Tensor x = input(graph, width);
        data[x.id] = random.normals(static_cast<size_t>(tokens) * width, deviation);
        return x;
    }

    std::vector<float> run(const Device& device, Tensor result, const std::vector<int>& steps,
                           CacheType cache = CacheType::f16) {
        return run_sequence(device, result, steps, {data.begin(), data.end()}, {}, cache);
    }

    double error(const Device& device, Tensor result, const std::vector<int>& steps, CacheType cache = CacheType::f16) {
        return worst_error(run(device, result, steps, cache), run(scalar_device(), result, {tokens}), result.width());
    }

    Rotary rotary(int pairs, float magnitude = 1) {
        std::vector<float> frequencies(pairs);
        for (int i = 0; i < pairs; ++i)
            frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(pairs));
        return {constant("frequencies", frequencies), magnitude};
    }

    Tensor attend(AttentionShape shape, bool norms, int pairs) {
        const int dim = shape.head_dim;
        shape.scale = 1 / std::sqrt(static_cast<float>(dim));
        Tensor q = feed(shape.heads * dim), k = feed(shape.kv_heads * dim);
        if (norms) q = rms_norm(q, random.norm(dim)), k = rms_norm(k, random.norm(dim));
        if (pairs) {
            const Rotary turn = rotary(pairs, 1.1F);
            q = rope(q, dim, turn), k = rope(k, dim, turn);
        }
        return attention(q, k, feed(shape.kv_heads * dim), shape);
    }

    Tensor delta(DeltaShape shape) {
        shape.decay = random.constant(shape.value_heads, 0.05F, -0.2F);
        shape.time_bias = random.constant(shape.value_heads);
        const Tensor qkv = feed(2 * shape.key_heads * shape.key_dim + shape.value_heads * shape.value_dim);
        const Tensor b = feed(shape.value_heads), a = feed(shape.value_heads);
        return gated_delta(qkv, b, a, shape);
    }
};

// Prefills that end inside pages, with decoding before, between and after.
const std::vector<int> kSteps = {1, 1, 70, 1, 5, 1, 140, 1, 1, 35, 1, 1};
const int kTokens = std::accumulate(kSteps.begin(), kSteps.end(), 0);

struct AttentionCase {
    AttentionShape shape;
    bool norms;
    int pairs;
    bool sinks;
};

const AttentionCase kAttentionCases[] = {
    {{9, 3, 64}, false, 32, false},         {{4, 2, 128}, true, 64, false},          {{8, 1, 256}, true, 32, false},
    {{16, 2, 64, 1, 128}, false, 32, true}, {{6, 1, 24, 1, 5}, true, 4, true},       {{2, 2, 72}, false, 0, true},
    {{20, 1, 32, 1, 1}, false, 16, false},  {{3, 1, 130, 1, 70}, true, 65, false},   {{8, 1, 512}, true, 256, false},
    {{3, 1, 300, 1, 70}, true, 20, true},   {{18, 2, 512, 1, 20}, false, 64, false},
};

TEST_P(EveryBackend, AttentionMatchesTheScalarKernelInAnySteps) {
    for (auto [shape, norms, pairs, sinks] : kAttentionCases) {
        SCOPED_TRACE(text("{}/{} x {}, window {}", shape.heads, shape.kv_heads, shape.head_dim, shape.window));
        Sequence sequence(kTokens);
        if (sinks) shape.sinks = sequence.random.constant(shape.heads, 2);
        const Tensor out = sequence.attend(shape, norms, pairs);
        EXPECT_LT(sequence.error(device(), out, kSteps), kF16Tolerance);
        EXPECT_LT(sequence.error(device(), out, kSteps, CacheType::fp8), kFp8Tolerance);
    }
}

TEST_P(EveryBackend, AttentionNormalizesValuesAsANormBeforeItWould) {
    for (const int dim : {24, 256, 300, 512}) {
        Sequence sequence(kTokens);
        const Tensor q = sequence.feed(4 * dim), k = sequence.feed(2 * dim, 3);
        AttentionShape shape{4, 2, dim, 1 / std::sqrt(static_cast<float>(dim)), dim == 256 ? 70 : 0};
        const Norm key_norm = sequence.random.norm(dim), plain{constant("ones", std::vector<float>(dim, 1)), 2};
        const Tensor expected = attention(q, rms_norm(k, key_norm), rms_norm(k, plain), shape);
        shape.value_eps = plain.eps;
        const Tensor got = attention(q, rms_norm(k, key_norm), k, shape);
        EXPECT_LT(worst_error(sequence.run(device(), got, kSteps), sequence.run(scalar_device(), expected, {kTokens}),
                              got.width()),
                  kF16Tolerance)
            << dim;
    }
}

// Enough keys that each of a card's splits takes several rounds.
TEST_P(TunedBackend, HeadsOf512MatchTheScalarKernelDeepInAContext) {
    Sequence sequence(1103);
    EXPECT_LT(sequence.error(device(), sequence.attend({2, 1, 512}, true, 256), {600, 1, 499, 1, 1, 1}), kF16Tolerance);
}

TEST_P(TunedBackend, AttentionMatchesTheScalarKernelDeepInAContext) {
    Sequence sequence(3003);
    const Tensor out = sequence.attend({4, 2, 64, 1, 0, sequence.random.constant(4, 1, 6)}, false, 32);
    EXPECT_LT(sequence.error(device(), out, {1000, 1, 1999, 1, 1, 1}), kF16Tolerance);
}

TEST_P(TunedBackend, TheFp8CacheHoldsLargeKeysAndZeros) {
    for (const float size : {0.0F, 1e-4F, 3000.0F}) {
        Sequence sequence(40);
        const Tensor q = sequence.feed(256, size > 1 ? 1 / size : 1), k = sequence.feed(128, size),
                     v = sequence.feed(128, size);
        const Tensor out = attention(q, k, v, {4, 2, 64, 0.125F});
        EXPECT_LT(sequence.error(device(), out, {38, 1, 1}, CacheType::fp8), kFp8Tolerance) << size;
    }
}

TEST_P(EveryBackend, RopeKeepsItsAnglesAtLongPositions) {
    constexpr int kLength = 200000, kChunk = 20000;
    Sequence sequence(kLength);
    const Tensor x = sequence.feed(2);
    const std::vector<float> got =
        sequence.run(device(), rope(x, 2, {constant("f", {0.7F})}), std::vector(kLength / kChunk, kChunk));
    for (const int position : {0, 1, 77777, kLength - 1}) {
        const double angle = position * double{0.7F}, a = sequence.data[x.id][2 * position],
                     b = sequence.data[x.id][2 * position + 1];
        EXPECT_NEAR(got[2 * position], a * std::cos(angle) - b * std::sin(angle), 1e-5);
        EXPECT_NEAR(got[2 * position + 1], b * std::cos(angle) + a * std::sin(angle), 1e-5);
    }
}

TEST_P(EveryBackend, ConvolutionMatchesTheScalarKernelInAnySteps) {
    for (const auto& [length, channels] : {std::pair{1, 133}, {2, 133}, {4, 133}, {4, 1028}, {7, 132}}) {
        Sequence sequence(kTokens);
        const Tensor out = causal_conv(sequence.feed(channels), sequence.random.constant(channels * length));
        EXPECT_LT(sequence.error(device(), out, kSteps), kF32Tolerance)
            << length << " taps, " << channels << " channels";
        EXPECT_LT(sequence.error(device(), out, {kTokens}), kF32Tolerance)
            << length << " taps, " << channels << " channels";
    }
}

// On a card it is the GEMV's epilogue. Runs begin before, inside and beyond the reach of the history, and some steps
// are padded.
TEST_P(TunedBackend, AConvolutionAfterAProductMatchesTheScalarKernelInShortSteps) {
    constexpr int kSlots = 3, kMostTokens = 17;
    for (const auto& [length, channels, width] : {std::tuple{4, 2100, 64}, {4, 37, 13000}, {2, 50, 64}, {7, 50, 64}}) {
        Sequence sequence(kMostTokens);
        const Tensor x = sequence.feed(width);
        const Tensor product = linear(x, sequence.random.projection({Codes::f16}, channels, width));
        const Tensor out = output(causal_conv(product, sequence.random.constant(channels * length, 0.5F)));
        const Capacity capacity{.tokens = kMostTokens, .outputs = kMostTokens, .slots = kSlots, .context = 500};
        Runner tuned(sequence.graph, device(), capacity), oracle(sequence.graph, scalar_device(), capacity);
        for (int step = 0; step < 3 * kMostTokens; ++step) {
            std::vector<Runner::Feed> feeds;
            for (int left = 1 + step % kMostTokens; left > 0; left -= feeds.back().length) {
                const auto run = static_cast<int>(feeds.size());
                feeds.push_back({(step + run) % kSlots, run == kSlots - 1 ? left : sequence.random.between(1, left)});
            }
            const std::vector<float> data = sequence.random.normals(size_t{kMostTokens} * width);
            const Runner::Inputs inputs = {{x.id, data}};
            EXPECT_LT(worst_error(tuned.step(feeds, inputs, out), oracle.step(feeds, inputs, out), channels),
                      kF16Tolerance)
                << length << " taps, " << channels << " channels, step " << step;
        }
    }
}

TEST_P(EveryBackend, TheDeltaRuleMatchesTheScalarKernelInAnySteps) {
    for (const DeltaShape& shape :
         {DeltaShape{2, 6, 128, 128}, {2, 6, 16, 24, true}, {3, 3, 37, 33}, {1, 2, 64, 160}}) {
        Sequence sequence(kTokens);
        EXPECT_LT(sequence.error(device(), sequence.delta(shape), kSteps), kF32Tolerance)
            << shape.key_dim << " x " << shape.value_dim;
    }
}

TEST_P(TunedBackend, SequencesInOneStepStayApartAndARestartedSlotForgets) {
    for (const CacheType cache : {CacheType::f16, CacheType::fp8}) {
        Sequence sequence(120);
        const Tensor x = sequence.feed(128);
        const Tensor convolved = causal_conv(linear(x, sequence.random.projection({Codes::f16}, 128, 128)),
                                             sequence.random.constant(512, 0.5F));
        const Tensor full = sequence.attend({2, 1, 64}, true, 16),
                     windowed = sequence.attend({4, 2, 32, 1, 20}, false, 16);
        const Tensor sum = convolved + full + windowed + sequence.delta({2, 4, 32, 32});
        const Tensor out = output(select_outputs(sum));
        const Capacity capacity{.tokens = 120, .outputs = 120, .slots = 3, .context = 200, .cache = cache};
        Runner tuned(sequence.graph, device(), capacity), oracle(sequence.graph, scalar_device(), capacity);

        // A first life full of NaN, which must leave no trace in the pages, rings and states that are used again.
        const std::vector<float> poison(120 * 256, NAN);
        Runner::Inputs inputs;
        for (const auto& [value, data] : sequence.data) inputs[value] = std::span(poison).first(data.size());
        for (int slot = 0; slot < 3; ++slot) {
            tuned.step({{slot, 120}}, inputs, out);
            tuned.restart(slot);
        }

        const std::vector<std::vector<Runner::Feed>> steps = {
            {{2, 1}, {0, 1}},         {{0, 70, 1}, {1, 30, 0}, {2, 9, 4}},
            {{1, 1}, {2, 1}, {0, 1}}, {{2, 3, 1}, {1, 1}, {0, 2}},
            {{0, 1}, {2, 90, 1}},     {{1, 1}, {0, 1, 0}},
            {{2, 1}, {1, 1}, {0, 1}}, {{1, 1}},
        };
        for (const std::vector<Runner::Feed>& feeds : steps) {
            for (auto& [value, data] : sequence.data) inputs[value] = data = sequence.random.normals(data.size());
            EXPECT_LT(worst_error(tuned.step(feeds, inputs, out), oracle.step(feeds, inputs, out), 128),
                      cache == CacheType::f16 ? kF16Tolerance : kFp8Tolerance)
                << "step " << &feeds - steps.data();
        }
    }
}

// Steps of any runs, in any slots: short ones are padded to a captured shape, and long contexts are cut into pieces.
TEST_P(TunedBackend, RandomMixturesOfRunsMatchTheScalarKernel) {
    constexpr int kSlots = 20, kMostTokens = 400, kContext = 1200;
    Sequence sequence(kMostTokens);
    const Tensor convolved = causal_conv(sequence.feed(128), sequence.random.constant(512, 0.5F));
    const Tensor full = sequence.attend({2, 1, 64}, true, 16),
                 windowed = sequence.attend({4, 2, 32, 1, 300}, false, 16);
    const Tensor out = output(select_outputs(convolved + full + windowed + sequence.delta({2, 4, 32, 32})));
    const Capacity capacity{.tokens = kMostTokens, .outputs = kSlots, .slots = kSlots, .context = kContext};
    Runner tuned(sequence.graph, device(), capacity), oracle(sequence.graph, scalar_device(), capacity);
    Random& random = sequence.random;
    std::vector<int> lengths(kSlots);
    for (int step = 0; step < 40; ++step) {
        const int longest = std::array{1, 4, 20, kMostTokens}[step % 4], first = random.between(0, kSlots - 1);
        std::vector<Runner::Feed> feeds;
        for (int i = random.between(0, step % 8 ? 5 : kSlots - 1), tokens = 0; i >= 0; --i) {
            const int slot = (first + i) % kSlots, length = random.between(0, 2) ? random.between(1, longest) : 1;
            if (tokens + length > kMostTokens || lengths[slot] + length > kContext) continue;
            feeds.push_back({slot, length, feeds.empty() || random.between(0, 3)});
            tokens += length;
            lengths[slot] += length;
        }
        Runner::Inputs inputs;
        for (auto& [value, data] : sequence.data) {
            std::rotate(data.begin(), data.begin() + 1001, data.end());
            inputs[value] = data;
        }
        ASSERT_LT(worst_error(tuned.step(feeds, inputs, out), oracle.step(feeds, inputs, out), 128), kF16Tolerance)
            << "step " << step;
    }
}

TEST_P(TunedBackend, ShortRunsMatchTheScalarKernelDeepInAContext) {
    for (const int dim : {128, 256, 512}) {
        Sequence sequence(800);
        const Tensor out = sequence.attend({2, 1, dim, 1, 0, sequence.random.constant(2, 1, 4)}, false, 32);
        EXPECT_LT(sequence.error(device(), out, {700, 2, 5, 23, 70}), kF16Tolerance) << dim;
    }
}

// A state that hardly decays collects the errors of every chunk, and one that decays at once must not divide by zero.
TEST_P(TunedBackend, TheDeltaRuleKeepsItsAccuracyOverLongRunsAtAnyDecay) {
    for (const float decay : {-1e-3F, -40.0F}) {
        Sequence sequence(1500);
        const DeltaShape shape{1, 2, 64, 24, false, constant("decay", {decay, -0.1F}), constant("bias", {0, 0})};
        const Tensor qkv = sequence.feed(2 * 64 + 2 * 24), b = sequence.feed(2, 3), a = sequence.feed(2);
        const Tensor out = gated_delta(qkv, b, a, shape);
        EXPECT_LT(sequence.error(device(), out, {1000, 65, 435}), kF32Tolerance) << decay;
        // A card that rounds activations to 8 bits rounds this op's operands to f16.
        Device rounding = device();
        rounding.int8_activations = true;
        EXPECT_LT(sequence.error(rounding, out, {1000, 65, 435}), kF16Tolerance) << decay;
    }
}

}  // namespace
}  // namespace kerf::test
