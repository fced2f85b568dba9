#include "runtime/engine/engine.h"

#include <algorithm>

#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/runtime/scripted_model.h"

namespace kerf {
namespace {

using test::fails_with, test::ScriptedModel;
using Tokens = std::vector<int>;

struct Computed {
    std::vector<float> logits;  // after the last token
    int reused = 0;
};

Computed compute(Engine& engine, const Tokens& tokens) {
    Computed computed;
    const auto keep = [&](int, std::span<const float> row) { computed.logits.assign(row.begin(), row.end()); };
    Request request{.prompt = tokens,
                    .options = {.max_tokens = 1},
                    .on_logits = keep,
                    .first_logits = static_cast<int>(tokens.size()) - 1};
    computed.reused = engine.submit(std::move(request)).drain().stats.reused;
    return computed;
}

// The parameter names a fixture, whose logits transformers recorded.
class EngineOnFixture : public ::testing::TestWithParam<std::string> {
protected:
    Plan plan(PlanOptions options = {}) const {
        options.precise = true;
        options.threads = 1;
        return make_plan(*model_, options);
    }
    Engine load(const PlanOptions& options = {}) const { return {plan(options), {}}; }

    Tokens tokens(int first, int end) const { return {fixture_.tokens.begin() + first, fixture_.tokens.begin() + end}; }
    int length() const { return static_cast<int>(fixture_.tokens.size()); }

    std::span<const float> recorded(int position, size_t rows = 1) const {
        const size_t width = model_->info().vocabulary;
        return std::span(fixture_.logits).subspan(position * width, rows * width);
    }

    void expect_recorded(std::span<const float> logits, int position) const {
        const int width = model_->info().vocabulary;
        EXPECT_LT(worst_error(logits, recorded(position, logits.size() / width), width), test::kPreciseTolerance)
            << "from position " << position;
    }

    int likeliest_after(int position) const {
        const std::span<const float> row = recorded(position);
        return static_cast<int>(std::max_element(row.begin(), row.end()) - row.begin());
    }

private:
    test::Fixture fixture_{GetParam()};
    std::unique_ptr<Model> model_ = fixture_.describe();
};

INSTANTIATE_TEST_SUITE_P(, EngineOnFixture, ::testing::Values("llama", "qwen3_windowed", "qwen3_5_text"),
                         [](const auto& fixture) { return fixture.param; });

TEST_P(EngineOnFixture, ScoringInStepsGivesEveryPositionOnceWhateverTheCacheHolds) {
    Engine engine = load({.chunk = 13, .all_logits = true});
    compute(engine, tokens(0, 9));
    int next = 0;
    score(engine, tokens(0, length()), [&](int first, std::span<const float> logits) {
        EXPECT_EQ(first, next);
        expect_recorded(logits, first);
        next += static_cast<int>(logits.size()) / engine.vocabulary();
    });
    EXPECT_EQ(next, length());
}

TEST_P(EngineOnFixture, SlotsInOneStepDoNotSeeEachOtherAndARunMayHaveSeveralOutputs) {
    Stepper stepper(plan({.context = 2 * kPageTokens, .parallel = 3}), {});
    const size_t width = stepper.vocabulary();
    const Tokens all = tokens(0, length());
    const int pages[][2] = {{0, 1}, {2, 3}, {4, 5}};
    const auto feed = [&](int slot, int start, int first, int end, int outputs) {
        return Feed{.slot = slot,
                    .start = start,
                    .tokens = std::span(all).subspan(first, end - first),
                    .pages = pages[slot],
                    .outputs = outputs};
    };
    stepper.launch(std::vector{feed(2, 0, 0, 20, 0), feed(0, 0, 0, 7, 1), feed(1, 0, 30, 41, 0)});
    EXPECT_TRUE(std::ranges::equal(stepper.collect(), Tokens{likeliest_after(6)}));

    stepper.launch(std::vector{feed(0, 7, 7, 9, 2), feed(1, 11, 3, 5, 0), feed(2, 20, 20, length(), 1)});
    EXPECT_TRUE(
        std::ranges::equal(stepper.collect().subspan(1), Tokens{likeliest_after(8), likeliest_after(length() - 1)}));
    const std::vector<float> logits = stepper.logits();
    ASSERT_EQ(logits.size(), 3 * width);
    expect_recorded(std::span(logits).first(2 * width), 7);
    expect_recorded(std::span(logits).last(width), length() - 1);
}

TEST_P(EngineOnFixture, APromptThatExtendsTheLastOneReusesAllOfIt) {
    Engine engine = load();
    compute(engine, tokens(0, 25));
    const Computed longer = compute(engine, tokens(0, 40));
    EXPECT_EQ(longer.reused, 25);
    expect_recorded(longer.logits, 39);
}

TEST_P(EngineOnFixture, APromptThatPartsInsideAPageReusesNoneOfThatPage) {
    Engine engine = load();
    Tokens other = tokens(0, 50);
    other[22] = (other[22] + 1) % engine.vocabulary();
    compute(engine, other);
    const Computed parted = compute(engine, tokens(0, 40));
    EXPECT_EQ(parted.reused, 0);
    expect_recorded(parted.logits, 39);
}

TEST_P(EngineOnFixture, TheSamePromptAgainLeavesItsLastTokenToCompute) {
    Engine engine = load();
    compute(engine, tokens(0, 30));
    const Computed again = compute(engine, tokens(0, 30));
    EXPECT_EQ(again.reused, GetParam() == "qwen3_5_text" ? 0 : 29);  // the scalar backend keeps windows in pages
    expect_recorded(again.logits, 29);
}

TEST_P(EngineOnFixture, AnImportedStateIsReusedUnlessItsCheckFails) {
    Engine first = load(), second = load();
    const Tokens saved = tokens(0, 25);
    compute(first, saved);
    std::vector<uint8_t> state;
    {
        const Scheduler::Pause paused = first.pause();
        paused.cache().export_state(paused.cache().match({.tokens = saved}), [&](std::span<const uint8_t> piece) {
            state.insert(state.end(), piece.begin(), piece.end());
        });
    }
    const auto refuse = [] { throw Error(Status::io, "cut short"); };
    EXPECT_TRUE(fails_with(Status::io, {"cut short"}, [&] { second.import_state(saved, state, refuse); }));
    EXPECT_EQ(second.pause().cache().match({.tokens = saved}).length, 0);
    second.import_state(saved, state, [] {});
    const Computed longer = compute(second, tokens(0, 40));
    EXPECT_EQ(longer.reused, 25);
    expect_recorded(longer.logits, 39);
}

Engine load(const ScriptedModel& model, PlanOptions options) {
    options.devices = "cpu";
    return {make_plan(*test::describe(model.path()), options), [](uint64_t, uint64_t) {}};
}

TEST(Engine, RefusesAPlanThatDoesNotFit) {
    EXPECT_TRUE(fails_with(Status::out_of_memory, {"does not fit"}, [] { load(ScriptedModel(), {.memory = {1000}}); }));
}

TEST(Engine, FillsTheContextExactlyAndRefusesMoreWithoutLosingIt) {
    Engine engine = load(ScriptedModel(), {.context = 10});
    compute(engine, Tokens(8, 'a'));
    EXPECT_TRUE(
        fails_with(Status::context_full, {"11 tokens", "10", "--ctx"}, [&] { compute(engine, Tokens(11, 'a')); }));
    EXPECT_EQ(compute(engine, Tokens(10, 'a')).reused, 8);
}

TEST(Engine, RefusesATokenOutsideTheVocabulary) {
    Engine engine = load(ScriptedModel(), {.context = 10});
    for (const int token : {-1, ScriptedModel::kVocabulary})
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"vocabulary"}, [&] { compute(engine, Tokens{token}); }));
}

TEST(Engine, NonFiniteLogitsAreAnErrorThatLeavesNothingInTheCache) {
    for (const bool precise : {false, true}) {
        ScriptedModel model;
        model.damage('x');
        Engine engine = load(model, {.context = 10, .precise = precise});
        compute(engine, Tokens{'a'});
        EXPECT_TRUE(fails_with(Status::device, {"NaN", "damaged"}, [&] { compute(engine, Tokens{'a', 'b', 'x'}); }));
        const Computed after = compute(engine, Tokens{'a', 'b', 'c'});
        EXPECT_EQ(after.reused, 1);
        EXPECT_NEAR(after.logits[ScriptedModel::first_piece], ScriptedModel::kLogit, 1e-2);
    }
}

TEST(Engine, ScoringReportsNonFiniteLogits) {
    ScriptedModel model;
    model.damage('x');
    Engine engine = load(model, {.context = 10, .all_logits = true});
    EXPECT_TRUE(fails_with(Status::device, {"NaN"}, [&] {
        score(engine, Tokens{'a', 'x', 'b'}, [](int, std::span<const float>) { FAIL(); });
    }));
}

}  // namespace
}  // namespace kerf
