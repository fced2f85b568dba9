#include "runtime/engine/engine.h"

#include <algorithm>

#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/runtime/scripted_model.h"

namespace kerf {
namespace {

using test::fails_with, test::ScriptedModel;
using Tokens = std::vector<int>;

std::vector<int> feed(Engine& engine, std::span<const int> tokens, const Sampling& sampling = {}) {
    const Engine::Feed one{0, tokens, 1, sampling};
    return engine.step({&one, 1});
}

// The parameter names a fixture, whose logits transformers recorded.
class EngineOnFixture : public ::testing::TestWithParam<std::string> {
protected:
    Engine load(PlanOptions options = {}) const {
        options.precise = true;
        options.threads = 1;
        return {make_plan(*model_, options), [](uint64_t, uint64_t) {}};
    }

    std::span<const int> tokens(int first, int end) const {
        return std::span(fixture_.tokens).subspan(first, end - first);
    }
    int length() const { return static_cast<int>(fixture_.tokens.size()); }

    std::span<const float> recorded(int position, size_t rows = 1) const {
        const size_t width = model_->info().vocabulary;
        return std::span(fixture_.logits).subspan(position * width, rows * width);
    }

    void expect_recorded(std::span<const float> logits, int position) const {
        const int width = model_->info().vocabulary;
        EXPECT_LT(test::worst_error(logits, recorded(position, logits.size() / width), width), test::kPreciseTolerance)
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

TEST_P(EngineOnFixture, ScoringInStepsGivesEveryPositionOnceWhateverTheSlotHeld) {
    Engine engine = load({.chunk = 13, .all_logits = true});
    feed(engine, tokens(5, 9));
    int next = 0;
    score(engine, tokens(0, length()), [&](int first, std::span<const float> logits) {
        EXPECT_EQ(first, next);
        expect_recorded(logits, first);
        next += static_cast<int>(logits.size()) / engine.vocabulary();
    });
    EXPECT_EQ(next, length());
}

TEST_P(EngineOnFixture, SlotsInOneStepDoNotSeeEachOther) {
    Engine engine = load({.parallel = 3});
    const size_t width = engine.vocabulary();
    const Engine::Feed first[] = {{2, tokens(0, 20), 0}, {0, tokens(0, 7), 1}, {1, tokens(30, 41), 0}};
    EXPECT_EQ(engine.step(first), Tokens{likeliest_after(6)});

    const Engine::Feed second[] = {{0, tokens(7, 9), 2}, {1, tokens(3, 5), 0}, {2, tokens(20, length()), 1}};
    EXPECT_EQ(engine.step(second), (Tokens{likeliest_after(8), likeliest_after(length() - 1)}));
    const std::vector<float> logits = engine.logits();
    ASSERT_EQ(logits.size(), 3 * width);
    expect_recorded(std::span(logits).first(2 * width), 7);
    expect_recorded(std::span(logits).last(width), length() - 1);
}

TEST_P(EngineOnFixture, APromptThatExtendsTheSlotReusesAllOfIt) {
    Engine engine = load();
    feed(engine, tokens(0, 25));
    ASSERT_EQ(engine.reuse_prefix(0, tokens(0, 40)), 25);
    feed(engine, tokens(25, 40));
    expect_recorded(engine.logits(), 39);
}

TEST_P(EngineOnFixture, APromptThatDivergesRewindsOnlyAPlainCache) {
    Engine engine = load();
    Tokens other(tokens(0, 50).begin(), tokens(0, 50).end());
    other[22] = (other[22] + 1) % engine.vocabulary();
    feed(engine, other);
    const int reused = engine.reuse_prefix(0, tokens(0, 40));
    EXPECT_EQ(reused, GetParam() == "llama" ? 22 : 0);
    feed(engine, tokens(reused, 40));
    expect_recorded(engine.logits(), 39);
}

TEST_P(EngineOnFixture, TheSamePromptAgainLeavesItsLastTokenToCompute) {
    Engine engine = load();
    feed(engine, tokens(0, 30));
    const int reused = engine.reuse_prefix(0, tokens(0, 30));
    ASSERT_EQ(reused, GetParam() == "llama" ? 29 : 0);
    feed(engine, tokens(reused, 30));
    expect_recorded(engine.logits(), 29);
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
    feed(engine, Tokens(8, 'a'));
    EXPECT_TRUE(fails_with(Status::context_full, {"11 tokens", "10", "--ctx"}, [&] { feed(engine, Tokens(3, 'a')); }));
    EXPECT_EQ(engine.tokens(0).size(), 8);
    EXPECT_EQ(feed(engine, Tokens(2, 'a')), Tokens{ScriptedModel::first_piece});
}

TEST(Engine, RefusesATokenOutsideTheVocabulary) {
    Engine engine = load(ScriptedModel(), {.context = 10});
    for (const int token : {-1, ScriptedModel::kVocabulary})
        EXPECT_TRUE(fails_with(Status::invalid_argument, {"vocabulary"}, [&] { feed(engine, Tokens{token}); }));
}

TEST(Engine, NonFiniteLogitsAreAnErrorAfterWhichTheSlotStartsAfresh) {
    for (const bool precise : {false, true}) {
        ScriptedModel model;
        model.damage('x');
        Engine engine = load(model, {.context = 10, .precise = precise});
        feed(engine, Tokens{'a'});
        EXPECT_TRUE(fails_with(Status::device, {"NaN", "damaged"}, [&] { feed(engine, Tokens{'b', 'x'}); }));
        EXPECT_TRUE(engine.tokens(0).empty());
        EXPECT_EQ(feed(engine, Tokens{'a'}), Tokens{ScriptedModel::first_piece});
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
