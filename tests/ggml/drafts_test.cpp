// Drafts: taking them back from every kind of state, drawing after each, and the draft pass. The oracle is the same
// backend, or the scalar one, given only the tokens that stay.
#include "base/text.h"
#include "tests/ggml/backends.h"
#include "tests/ggml/random_weights.h"

namespace kerf::test {
namespace {

constexpr int kWidth = 96, kContext = 256;

// Steps of different lengths take different kernels, which round to f16 at different points. A wrong row that stayed in
// a state would move the result by tens of percent.
constexpr double kTolerance = 4e-3;

// A state of each kind, with a result of its own, so that none can hide behind another.
struct States {
    Graph graph;
    Random random{5};
    Tensor x = input(graph, kWidth);
    std::map<std::string, Tensor> results;

    States() {
        DeltaShape delta{.key_heads = 1, .value_heads = 2, .key_dim = 12, .value_dim = 36};
        delta.decay = random.constant(2, 0.01F, -0.03F);
        delta.time_bias = random.constant(2);
        const Tensor rates = linear(x, random.projection({Codes::f16}, 2, kWidth));
        const Tensor projected = linear(x, random.projection({Codes::f16}, kWidth, kWidth));
        results = {{"pages", attention(x, x, x, {2, 2, 48, 0.02F})},
                   {"a ring of one page", attention(x, x, x, {3, 3, 32, 0.002F, kPageTokens})},
                   {"a short window", attention(x, x, x, {3, 3, 32, 0.02F, 3})},
                   {"a convolution", causal_conv(x, random.constant(kWidth * 4))},
                   {"a long convolution", causal_conv(x, random.constant(kWidth * 7))},
                   {"a fused convolution", causal_conv(projected, random.constant(kWidth * 4))},
                   {"the previous row", previous_row(x)},
                   {"a delta rule", gated_delta(x, rates, rates, delta)}};
        for (const int size : {4, 16}) {
            const BlockScoring scoring{
                {.size = size, .chosen = 1}, random.norm(24), random.norm(24), {random.constant(4)}};
            const Tensor selected = select_blocks(x, slice(x, 8, 24), scoring);
            results[text("blocks of {} keys", size)] =
                restricted(attention(x, x, x, {2, 2, 48, 0.02F}), selected, scoring.blocks);
        }
        for (const auto& [name, result] : results) output(result);
    }
};

struct Round {
    int certain, drafts, kept;
};

// For two sequences, which share each step. A round of no tokens sits the step out.
const std::vector<std::array<Round, 2>> kRounds = {
    {{{70, 0, 0}, {1, 3, 1}}}, {{{1, 3, 0}, {0, 0, 0}}},  {{{1, 1, 1}, {1, 3, 3}}},   {{{1, 0, 0}, {1, 0, 0}}},
    {{{1, 7, 2}, {0, 0, 0}}},  {{{1, 7, 7}, {1, 15, 4}}}, {{{1, 15, 0}, {80, 0, 0}}}, {{{0, 2, 1}, {3, 2, 0}}},
    {{{1, 1, 0}, {0, 0, 0}}},  {{{1, 0, 0}, {1, 0, 0}}},  {{{5, 0, 0}, {5, 0, 0}}}};

TEST_P(EveryBackend, DraftsThatAreTakenBackLeaveNoTraceInAnyKindOfState) {
    States model;
    const std::vector<float> truth[] = {model.random.normals(kContext * kWidth, 1),
                                        model.random.normals(kContext * kWidth, 1)};
    Runner runner(model.graph, device(),
                  {.tokens = 100, .outputs = 100, .slots = 2, .context = kContext, .drafts = 22});
    std::map<std::string, std::array<std::vector<float>, 2>> got;
    int lengths[2] = {};
    for (const auto& rounds : kRounds) {
        std::vector<Runner::Feed> feeds;
        std::vector<int> kept;
        std::vector<float> rows;
        for (const int slot : {1, 0}) {
            const auto [certain, drafts, right] = rounds[slot];
            if (certain + drafts == 0) continue;
            feeds.push_back({.slot = slot, .length = certain + drafts, .drafts = drafts});
            kept.push_back(right);
            const auto first = truth[slot].begin() + lengths[slot] * kWidth;
            rows.insert(rows.end(), first, first + (certain + right) * kWidth);
            std::ranges::copy(model.random.normals((drafts - right) * kWidth, 30), std::back_inserter(rows));
            lengths[slot] += certain + right;
        }
        runner.step(feeds, {{model.x.id, rows}}, model.results.begin()->second);
        for (const auto& [name, result] : model.results) {
            std::vector<float> all(rows.size() / kWidth * result.width());
            runner.program().read(result.id, all);
            auto first = all.begin();
            for (size_t run = 0; run < feeds.size(); ++run) {
                std::copy_n(first, (feeds[run].length - feeds[run].drafts + kept[run]) * result.width(),
                            std::back_inserter(got[name][feeds[run].slot]));
                first += feeds[run].length * result.width();
            }
        }
        runner.keep_drafts(kept);
    }
    for (const auto& [name, result] : model.results) {
        for (const int slot : {0, 1}) {
            const std::vector<float> expected =
                run_sequence(device(), result, {lengths[slot]}, {{model.x.id, truth[slot]}});
            EXPECT_LT(worst_error(got[name][slot], expected, result.width()), kTolerance) << name << ", slot " << slot;
            if (device().kind == Device::scalar) {
                EXPECT_TRUE(got[name][slot] == expected) << name << ", slot " << slot;
            }
        }
    }
}

// Allows the ids whose parity differs from that of the token before.
class Alternating : public TokenMasks {
public:
    void accept(int token) override { last_ = token; }
    void fill(std::span<const int> drafts, std::span<uint32_t> masks) noexcept override {
        const size_t words = masks.size() / (drafts.size() + 1);
        for (size_t i = 0; i <= drafts.size(); ++i)
            std::ranges::fill(masks.subspan(i * words, words),
                              (i ? drafts[i - 1] : last_) % 2 ? 0x55555555 : 0xaaaaaaaa);
    }
    void check() const override {}

private:
    int last_ = 0;
};

// Few tokens are likely, so that the penalties decide most draws.
TEST_P(EveryBackend, ARoundDrawsWhatSingleStepsDrawAndCountsOnlyThat) {
    constexpr int kVocabulary = 700, kTokens = 60, kWindow = 4, kDrafts = 5;
    Graph graph;
    const Tensor logits = input(graph, kVocabulary), drawn = output(sample(select_outputs(logits)));
    std::vector<float> rows = Random(3).normals((kTokens + kDrafts) * kVocabulary, 0.3F);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] += i % kVocabulary % 101 == 0 ? 9 : 0;
    const Sampling sampling{
        .temperature = 0.3F, .presence_penalty = 0.2F, .frequency_penalty = 0.1F, .repeat_penalty = 1.1F, .seed = 9};

    // Drafts come from `expected`, with a wrong one at a place that moves from round to round.
    const auto generate = [&](const std::vector<int>& expected, bool masked) {
        Runner runner(graph, device(), {.tokens = 8, .outputs = 8, .context = 128, .drafts = kDrafts});
        Alternating masks;
        std::vector<int> tokens = {0};
        for (int round = 0; std::ssize(tokens) <= kTokens; ++round) {
            const int last = static_cast<int>(tokens.size()) - 1;
            const int drafts = expected.empty() ? 0 : std::min(kDrafts, kTokens - last);
            std::vector<int> guessed = tokens, expiring;
            for (int i = 0; i < drafts; ++i) guessed.push_back(expected[last + 1 + i] + (i == round % (kDrafts + 1)));
            for (auto end = guessed.begin() + last + 1; std::ssize(expiring) <= drafts; end += end < guessed.end()) {
                const bool expires =
                    end - guessed.begin() >= kWindow && std::count(end - kWindow, end, end[-kWindow]) == 1;
                expiring.push_back(expires ? end[-kWindow] : -1);
            }
            const Runner::Feed feed{.length = 1 + drafts,
                                    .sampling = sampling,
                                    .steering = {.masks = masked ? &masks : nullptr},
                                    .expiring = expiring,
                                    .drafts = drafts};
            const std::vector<float> draws = runner.step(
                {feed}, {{logits.id, std::span(rows).subspan(last * kVocabulary, feed.length * kVocabulary)}}, drawn,
                {guessed.begin() + last, guessed.end()});
            int kept = 0;
            while (kept < drafts && static_cast<int>(draws[kept]) == guessed[last + 1 + kept]) ++kept;
            tokens.insert(tokens.end(), draws.begin(), draws.begin() + kept + 1);
            masks.accept(tokens.back());
            runner.keep_drafts({kept});
        }
        tokens.resize(kTokens + 1);
        return tokens;
    };
    for (const bool masked : {false, true}) {
        const std::vector<int> plain = generate({}, masked);
        EXPECT_EQ(generate(plain, masked), plain) << masked;
    }
}

}  // namespace
}  // namespace kerf::test
