// Norms, gates, routing and sampling, against their formulas.
#include <algorithm>
#include <numbers>
#include <set>

#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

TEST_P(EveryBackend, RmsNormMatchesTheFormulaAtRaggedWidths) {
    Random random(1);
    for (const auto& [size, heads] : {std::pair{1, 1}, {31, 1}, {32, 5}, {33, 3}, {4097, 1}}) {
        const std::vector<float> data = random.normals(3 * size * heads), gain = random.normals(size);
        std::vector<float> expected;
        for (size_t at = 0; at < data.size(); at += size) {
            double squares = 0;
            for (int i = 0; i < size; ++i) squares += double{data[at + i]} * data[at + i];
            for (int i = 0; i < size; ++i)
                expected.push_back(static_cast<float>(data[at + i] / std::sqrt(squares / size + 0.01) * gain[i]));
        }
        Graph graph;
        const Tensor x = input(graph, size * heads), y = rms_norm(x, {constant("gain", gain), 0.01F});
        // The oracle sums in f64; only f32 rounding may separate the two.
        EXPECT_LT(worst_error(run_sequence(device(), y, {3}, {{x.id, data}}), expected, x.width()), 1e-5) << size;
    }
}

TEST_P(EveryBackend, ASliceOfLookedUpRowsIsThatOfTheDequantizedTable) {
    constexpr int kRows = 19, kWidth = 700, kFirst = 257, kSliced = 301;
    Random random(4);
    std::vector<int> tokens(40);
    for (int& token : tokens) token = random.between(0, kRows - 1);
    const WeightType int4{Codes::int4, Scales::f16, Offsets::zero_point, 32};
    for (const WeightPtr& table : {random.weight({Codes::bf16}, kRows, kWidth), random.weight(int4, kRows, kWidth),
                                   random.reordered_weight(int4, kRows, kWidth)}) {
        const std::vector<float> all = dequantize(*table);
        std::vector<float> expected;
        for (const ptrdiff_t token : tokens)
            std::copy_n(all.begin() + token * kWidth + kFirst, kSliced, std::back_inserter(expected));
        Graph graph;
        EXPECT_EQ(run_sequence(device(), slice(lookup(graph, table), kFirst, kSliced), {27, 1, 12}, {}, tokens),
                  expected);
    }
}

// Each term is left alone, or normalized over the row; steps have few tokens and many.
TEST_P(EveryBackend, AScaledSumOfNormsMatchesTheFormulaAtRaggedWidths) {
    constexpr int kTokens = 12;
    Random random(3);
    for (const int width : {1, 31, 513, 2816, 6145}) {
        for (int variant = 0; variant < 8; ++variant) {
            const float scale = variant & 4 ? -0.3F : 1;
            Graph graph;
            std::vector<float> data[2], expected(kTokens * width);
            Runner::Inputs inputs;
            Tensor terms[2];
            for (const int term : {0, 1}) {
                data[term] = random.normals(expected.size(), 5);
                for (float& value : data[term]) value = std::fabs(value);  // so that a sum of two never cancels
                terms[term] = input(graph, width);
                inputs[terms[term].id] = data[term];
                const Norm norm = variant >> term & 1 ? Norm{random.constant(width, 0.1F, 1), 0.5F} : Norm{};
                if (norm) terms[term] = rms_norm(terms[term], norm);
                const std::vector<float> gain = norm ? norm.gain->read() : std::vector<float>(width, 1);
                for (size_t at = 0; at < expected.size(); at += width) {
                    double squares = 0;
                    for (int i = 0; i < width; ++i) squares += double{data[term][at + i]} * data[term][at + i];
                    const double factor = scale / (norm ? std::sqrt(squares / width + norm.eps) : 1);
                    for (int i = 0; i < width; ++i)
                        expected[at + i] += static_cast<float>(data[term][at + i] * gain[i] * factor);
                }
            }
            const Tensor y = scaled_sum(terms[0], terms[1], variant & 4 ? constant("scale", {scale}) : nullptr);
            EXPECT_LT(worst_error(run_sequence(device(), y, {1, 9, 2}, inputs), expected, width), 1e-5)
                << "width " << width << ", variant " << variant;
        }
    }
}

TEST_P(EveryBackend, AScaleAndASoftCapMatchTheirFormulasAndHideNoInfinity) {
    constexpr int kWidth = 4099;
    std::vector<float> data = Random(4).normals(3 * kWidth, 20), expected;
    for (const float value : data) expected.push_back(static_cast<float>(30 * std::tanh(value * 1.5 / 30)));
    Graph graph;
    const Tensor x = input(graph, kWidth), y = pointwise(pointwise(x, {Curve::times, 1.5F}), {Curve::soft_cap, 30});
    EXPECT_LT(worst_error(run_sequence(device(), y, {2, 1}, {{x.id, data}}), expected, kWidth), 1e-6);
    data[0] = INFINITY;
    EXPECT_FALSE(std::isfinite(run_sequence(device(), y, {3}, {{x.id, data}})[0]));
}

TEST_P(EveryBackend, GatesMatchTheirFormulas) {
    const std::vector<float> gates = {-100, -9, -1, 0, 2, 9, 100}, values = {1, 9, -9, 3, -2, 0.5, 1};
    for (const Gating gating :
         {Gating{Gating::glu}, Gating{Gating::swiglu}, Gating{Gating::clamped_swiglu, 7}, Gating{Gating::geglu}}) {
        Graph graph;
        const Tensor gate = input(graph, 7), x = input(graph, 7);
        const std::vector<float> got =
            run_sequence(device(), gated(gating, gate, x) + x, {1}, {{gate.id, gates}, {x.id, values}});
        for (size_t i = 0; i < gates.size(); ++i) {
            const double g = gates[i], v = values[i], capped = std::min(g, 7.0);
            const double gelu = g / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g)));
            const double expected = gating.kind == Gating::glu     ? v / (1 + std::exp(-g))
                                    : gating.kind == Gating::geglu ? v * gelu
                                    : gating.kind == Gating::swiglu
                                        ? v * g / (1 + std::exp(-g))
                                        : (std::clamp(v, -7.0, 7.0) + 1) * capped / (1 + std::exp(-1.702 * capped));
            EXPECT_NEAR(got[i], expected + v, 2e-5) << gating.kind << " at " << i;
        }
    }
}

TEST_P(EveryBackend, RouteTakesTheLargestAndBreaksTiesByIndex) {
    std::vector<float> scores(300, -50);
    scores[299] = std::log(4.0F), scores[7] = scores[130] = scores[131] = std::log(2.0F);
    for (const bool renormalize : {false, true}) {
        Graph graph;
        const Tensor logits = input(graph, 300);
        const Routing routing = route(logits, 3, renormalize);
        EXPECT_EQ(run_sequence(device(), routing.ids, {1}, {{logits.id, scores}}), (std::vector<float>{299, 7, 130}));
        const float total = renormalize ? 8 : 10;
        const std::vector<float> expected = {4 / total, 2 / total, 2 / total};
        EXPECT_LT(worst_error(run_sequence(device(), routing.weights, {1}, {{logits.id, scores}}), expected, 3), 1e-6);
    }
}

class Sampler {
public:
    Sampler(const Device& device, int vocabulary)
        : logits_(input(graph_, vocabulary)),
          token_(output(sample(select_outputs(logits_)))),
          runner_(graph_, device, {.context = 4096}) {}

    int draw(const std::vector<float>& logits, const Sampling& sampling, const Steering& steering = {},
             int expiring = -1) {
        return static_cast<int>(
            runner_.step({{0, 1, 1, sampling, steering, {expiring}}}, {{logits_.id, logits}}, token_)[0]);
    }
    std::set<int> support(const std::vector<float>& logits, const Sampling& sampling, const Steering& steering = {}) {
        std::set<int> drawn;
        for (int i = 0; i < 200; ++i) drawn.insert(draw(logits, sampling, steering));
        return drawn;
    }
    Program& program() { return runner_.program(); }

private:
    Graph graph_;
    Tensor logits_, token_;
    Runner runner_;
};

const std::vector<float> kLogits = {std::log(0.1F), std::log(0.4F), -60, std::log(0.2F), std::log(0.3F)};

TEST_P(EveryBackend, SamplingFollowsTheDistribution) {
    Sampler sampler(device(), 5);
    std::vector<int> counts(5);
    for (int i = 0; i < 4000; ++i) ++counts.at(sampler.draw(kLogits, {.temperature = 0.5F, .seed = 11}));
    const std::vector<double> squared = {0.01, 0.16, 0, 0.04, 0.09};  // a temperature of a half squares the odds
    for (size_t id = 0; id < 5; ++id) EXPECT_NEAR(counts[id] / 4000.0, squared[id] / 0.3, 0.032) << id;  // four sigma
}

TEST_P(EveryBackend, SamplingFiltersKeepWhatTheyShould) {
    Sampler sampler(device(), 5);
    EXPECT_EQ(sampler.support(kLogits, {}), (std::set{1}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1}), (std::set{0, 1, 3, 4}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1, .top_k = 2}), (std::set{1, 4}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1, .top_k = 50}), (std::set{0, 1, 3, 4}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1, .top_p = 0.75F}), (std::set{1, 3, 4}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1, .top_p = 0}), (std::set{1}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1, .top_k = 3, .top_p = 0.75F}), (std::set{1, 4}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1, .min_p = 0.6F}), (std::set{1, 4}));
    EXPECT_EQ(sampler.support(kLogits, {.temperature = 1, .vocabulary = 4}), (std::set{0, 1, 3}));
    EXPECT_EQ(sampler.draw({1, 3, 3, 0, 3}, {}), 1);
}

TEST_P(EveryBackend, TopKFindsTheLargestLogitsWhereverTheyLie) {
    Sampler sampler(device(), 3000);
    for (const std::set<int>& best : {std::set{7, 519, 1031}, {0, 1, 2999}}) {
        std::vector<float> logits(3000);
        for (int id = 0; id < 3000; ++id) logits[id] = best.contains(id) ? 1 : 0.9F - 1e-5F * static_cast<float>(id);
        EXPECT_EQ(sampler.support(logits, {.temperature = 1, .top_k = 3}), best);
    }
}

TEST_P(EveryBackend, PenaltiesRememberThePromptAndTheDraws) {
    Sampler sampler(device(), 4);
    const auto four_draws = [&](const Sampling& sampling) {
        sampler.program().write_history(0, std::vector<uint16_t>{kRecent, 0, 0, 0});
        std::vector<int> drawn(4);
        for (int& token : drawn) token = sampler.draw({4, 3, 2.5F, -1}, sampling);
        return drawn;
    };
    EXPECT_EQ(four_draws({.presence_penalty = 2}), (std::vector{0, 1, 2, 0}));
    EXPECT_EQ(four_draws({.frequency_penalty = 0.6F}), (std::vector{0, 0, 1, 0}));
    EXPECT_EQ(four_draws({.repeat_penalty = 2}), (std::vector{1, 2, 0, 0}));
}

TEST_P(EveryBackend, TheRepeatPenaltyForgetsATokenThatLeavesItsWindow) {
    Sampler sampler(device(), 4);
    sampler.program().write_history(0, std::vector<uint16_t>{kRecent, 0, 0, 0});
    const std::vector<float> logits = {4, 3, 2.5F, -1};
    EXPECT_EQ(sampler.draw(logits, {.repeat_penalty = 2}, {}, /*expiring=*/0), 1);
    EXPECT_EQ(sampler.draw(logits, {.repeat_penalty = 2}, {}, /*expiring=*/1), 0);
    EXPECT_EQ(sampler.draw(logits, {.repeat_penalty = 2}), 1);
}

TEST_P(EveryBackend, SuppressedTokensAreNeverDrawnNorCountedByTheFilters) {
    Sampler sampler(device(), 3000);
    std::vector<float> logits(3000, -40);
    std::vector<uint16_t> history(3000);
    for (int id = 0; id < 1500; ++id) {  // whole chunks of them, far ahead of the rest
        logits[id] = 50;
        history[id] = kSuppressed;
    }
    logits[1500] = 1;
    logits[2999] = 0.9F;
    sampler.program().write_history(0, history);
    EXPECT_EQ(sampler.draw(logits, {.suppresses = true}), 1500);
    for (const Sampling& sampling : {Sampling{.temperature = 1, .suppresses = true},
                                     Sampling{.temperature = 0.5F, .top_p = 0.9F, .suppresses = true},
                                     Sampling{.temperature = 100, .top_k = 2, .suppresses = true}})
        EXPECT_EQ(sampler.support(logits, sampling), (std::set{1500, 2999}));
}

// Allows the same tokens everywhere.
class FixedMasks : public TokenMasks {
public:
    explicit FixedMasks(std::vector<int> allowed) : allowed_(std::move(allowed)) {}

    void accept(int /*token*/) override {}
    void check() const override {}
    void fill(std::span<const int> drafts, std::span<uint32_t> masks) noexcept override {
        std::ranges::fill(masks, 0);
        for (size_t first = 0; first < masks.size(); first += masks.size() / (drafts.size() + 1))
            for (const int id : allowed_) masks[first + id / 32] |= 1U << id % 32;
    }

private:
    std::vector<int> allowed_;
};

TEST_P(EveryBackend, SteeringMasksComeBeforeTheFilters) {
    Sampler sampler(device(), 3001);
    std::vector<float> logits(3001, 50);
    logits[31] = logits[1500] = -40;
    logits[3000] = -40.1F;
    FixedMasks masks({31, 1500, 3000});
    EXPECT_EQ(sampler.draw(logits, {}, {.masks = &masks}), 31);
    EXPECT_EQ(sampler.support(logits, {.temperature = 100, .top_k = 20}, {.masks = &masks}),
              (std::set{31, 1500, 3000}));
    EXPECT_EQ(sampler.support(logits, {.temperature = 1, .top_k = 2}, {.masks = &masks}), (std::set{31, 1500}));
    EXPECT_EQ(sampler.support(logits, {.temperature = 1, .top_p = 0.5F}, {.masks = &masks}), (std::set{31, 1500}));

    std::vector<uint16_t> history(3001);
    history[31] = history[1500] = history[3000] = kSuppressed;
    sampler.program().write_history(0, history);
    EXPECT_EQ(sampler.draw(logits, {.suppresses = true}, {.masks = &masks}), 31);

    logits[7] = NAN;  // a mask does not hide a broken model
    EXPECT_EQ(sampler.draw(logits, {}, {.masks = &masks}), kNonFiniteLogits);
}

TEST_P(EveryBackend, SteeringDrawsAsIfTheLogitsWereChangedBeforehand) {
    constexpr int kVocabulary = 20011;
    Random random(3);
    Sampler steered(device(), kVocabulary), oracle(scalar_device(), kVocabulary);
    for (int i = 0; i < 12; ++i) {
        const std::vector<float> logits = random.normals(kVocabulary, 3);
        std::vector<float> changed = logits;
        std::vector<TokenBias> biases;
        for (int id = i; id < kVocabulary && std::ssize(biases) < kMostBiases; id += 19 + 300 * (i % 4)) {
            biases.push_back({id, static_cast<float>(random.bits() % 21) - 10});
            changed[id] += biases.back().bias;
        }
        std::vector<int> allowed;
        for (int id = 0; id < kVocabulary; ++id) {
            if (i % 3 == 0 || random.bits() % 4 == 0)
                allowed.push_back(id);
            else
                changed[id] = -1000;
        }
        FixedMasks masks(allowed);
        const Sampling sampling{.temperature = i % 6 ? 0.8F : 0, .top_k = i % 2 ? 20 : 0, .seed = random.bits()};
        EXPECT_EQ(steered.draw(logits, sampling, {biases, i % 3 ? &masks : nullptr}), oracle.draw(changed, sampling))
            << i;
    }
}

TEST_P(EveryBackend, SteeringLeavesTheOtherRunsOfAStepAlone) {
    Graph graph;
    const Tensor logits = input(graph, 40), tokens = output(sample(select_outputs(logits)));
    Runner runner(graph, device(), {.tokens = 4, .outputs = 4, .slots = 3});
    std::vector<float> rows(4 * 40);
    for (int row = 0; row < 4; ++row) rows[row * 40 + row] = 1;
    FixedMasks masks({39});
    const TokenBias bias{20, 2};
    const std::vector<float> drawn =
        runner.step({{0, 2, 1, {}, {.masks = &masks}}, {1, 1, 1}, {2, 1, 1, {}, {.biases = {&bias, 1}}}},
                    {{logits.id, rows}}, tokens);
    EXPECT_EQ(drawn, (std::vector<float>{39, 2, 20}));
}

TEST_P(EveryBackend, NonFiniteLogitsAreReportedNotSampled) {
    Sampler sampler(device(), 3000);
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
        std::vector<float> logits(3000, 1);
        logits[2500] = bad;
        EXPECT_EQ(sampler.draw(logits, {}), kNonFiniteLogits);
        EXPECT_EQ(sampler.draw(logits, {.temperature = 1, .top_k = 5}), kNonFiniteLogits);
    }
}

TEST_P(TunedBackend, ASeedDrawsTheSameTokensAsOnTheScalarBackend) {
    constexpr int kVocabulary = 248320;
    Random random(2);
    Sampler tuned(device(), kVocabulary), oracle(scalar_device(), kVocabulary);
    for (int i = 0; i < 24; ++i) {
        const std::vector<float> logits = random.normals(kVocabulary, 3);
        const Sampling sampling{.temperature = i % 8 ? 0.8F : 0,
                                .top_k = std::array{0, 20, 3000}[i % 3],
                                .top_p = i % 2 ? 0.9F : 1,
                                .min_p = i % 5 ? 0 : 0.05F,
                                .vocabulary = 248077,
                                .seed = random.bits()};
        EXPECT_EQ(tuned.draw(logits, sampling), oracle.draw(logits, sampling)) << i;
    }
}

}  // namespace
}  // namespace kerf::test
