#include "models/plan/plan.h"

#include "cli/wording.h"
#include "ggml/exec/known_cards.h"
#include "tests/runtime/scripted_model.h"
#include "tests/support/mentions.h"

namespace kerf {
namespace {

using test::fails_with, test::mentions, test::ScriptedModel;

constexpr uint64_t kGiB = uint64_t{1} << 30;

Device card(int index, uint64_t free_bytes, std::string unusable = "") {
    Device card = known_card("sm_86", "the test");
    card.label.clear();
    card.index = index, card.model = "a test card", card.unusable = std::move(unusable);
    card.free_bytes = free_bytes, card.total_bytes = 24 * kGiB;
    return card;
}

std::string warnings(const Plan& plan) { return cli::with_flags(join(messages_of(plan.warnings), "\n")); }
std::string refusal_of(const Plan& plan) { return plan.refusal ? cli::with_flags(plan.refusal->message()) : ""; }
std::string device_of(const Plan& plan) { return plan.program->device().name(); }
int context_of(const Plan& plan) { return plan.program->capacity().context; }

class Planning : public ::testing::Test {
protected:
    Plan plan(const PlanOptions& options, const std::vector<Device>& cards = {}) const {
        return make_plan(*model_, options, [&](const std::string&) { return cards; });
    }

    Footprint footprint(const PlanOptions& options) const { return plan(options).program->footprint(); }

    // The smallest budget for a context: with the shortest steps that the planner would take.
    uint64_t least_for(int context, CacheType cache = CacheType::f16) const {
        return footprint({.context = context, .cache = cache, .chunk = 64}).total();
    }

    ScriptedModel files_;
    std::unique_ptr<Model> model_ = test::describe(files_.path());
};

TEST_F(Planning, TheContextIsTheDefaultOrTheModelsLimit) {
    EXPECT_EQ(context_of(plan({})), 32768);
    files_.files.config.set("max_position_embeddings", 300);
    model_ = files_.files.describe();
    EXPECT_EQ(context_of(plan({})), 300);
    EXPECT_FALSE(mentions(warnings(plan({})), {"context"}));

    const Plan beyond = plan({.context = 301});
    EXPECT_EQ(context_of(beyond), 301);
    EXPECT_TRUE(mentions(warnings(beyond), {"301", "beyond the 300"}));
}

TEST_F(Planning, AContextThatMayGrowDoublesWithinHalfOfTheCpusBudget) {
    files_.files.config.set("max_position_embeddings", 200000);
    model_ = files_.files.describe();
    const uint64_t doubled = footprint({.context = 65536}).total();
    EXPECT_EQ(context_of(plan({.memory = {2 * doubled - 2}, .grow_context = true})), 32768);
    EXPECT_EQ(context_of(plan({.memory = {2 * doubled}, .grow_context = true})), 65536);
    EXPECT_EQ(context_of(plan({.memory = {20 * doubled}, .grow_context = true})), 200000);
    EXPECT_EQ(context_of(plan({.memory = {20 * doubled}, .context = 100, .grow_context = true})), 100);
    EXPECT_EQ(context_of(plan({.memory = {20 * doubled}, .cache_tokens = 70000, .grow_context = true})), 70000);
}

TEST_F(Planning, ReclaimableMemoryCountsAsFreeAndClaimsSayWhatIsTakenOfEach) {
    constexpr uint64_t kHuge = kGiB << 20;
    const Plan beside = plan({.devices = "cpu,cpu", .context = 256, .reclaimable = {{kHostMemory, kHuge}}});
    EXPECT_EQ(beside.claims.size(), 1U);
    EXPECT_EQ(beside.claims.at(kHostMemory).bytes, beside.memory());
    EXPECT_GT(beside.claims.at(kHostMemory).budget, kHuge / 2);
}

TEST_F(Planning, TheCacheHoldsKeysAndValuesForEveryTokenOfEverySequence) {
    constexpr uint64_t kNumbers = 2 * 64 * 4096 * 3;  // keys and values, head size, context, sequences
    EXPECT_NEAR(footprint({.context = 4096, .parallel = 3}).cache, 2 * kNumbers, kNumbers / 20.0);
    EXPECT_NEAR(footprint({.context = 4096, .parallel = 3, .precise = true}).cache, 4 * kNumbers, kNumbers / 20.0);
}

TEST_F(Planning, ThePoolIsWhatFitsFromOneContextUpToOneForEachSequence) {
    PlanOptions options{.context = 4096, .parallel = 4, .chunk = 64};
    EXPECT_EQ(plan(options).cache_tokens(), 4 * 4096);
    for (const int tokens : {4096, 6400}) {
        options.cache_tokens = tokens;
        const uint64_t needed = footprint(options).total();
        EXPECT_EQ(plan(options).cache_tokens(), tokens);
        const Plan fitted = plan({.memory = {needed}, .context = 4096, .parallel = 4, .chunk = 64});
        ASSERT_TRUE(fitted.fits());
        EXPECT_LE(fitted.memory(), needed);
        EXPECT_NEAR(fitted.cache_tokens(), tokens, kPageTokens);
    }
}

TEST_F(Planning, ANamedPoolBoundsTheContextAndIsRefusedIfItDoesNotFit) {
    EXPECT_EQ(context_of(plan({.cache_tokens = 5000})), 5000);
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"at least one context"},
                           [&] { plan({.context = 200, .cache_tokens = 100}); }));
    EXPECT_TRUE(mentions(refusal_of(plan({.memory = {least_for(4096)}, .context = 4096, .cache_tokens = 65536})),
                         {"in a cache of 65536", "leaving out --cache-tokens fits"}));
}

TEST_F(Planning, WithoutANumberOfSequencesThereAreAsManyAsFitUpToFour) {
    EXPECT_EQ(plan({.context = 4096, .parallel = 0}).parallel, 4);
    const Plan tight = plan({.memory = {least_for(4096)}, .context = 4096, .parallel = 0, .chunk = 64});
    EXPECT_TRUE(tight.fits());
    EXPECT_EQ(tight.parallel, 1);
}

TEST_F(Planning, ABudgetIsKeptToTheByte) {
    const uint64_t needed = footprint({.context = 4096, .chunk = 128}).total();
    EXPECT_TRUE(plan({.memory = {needed}, .context = 4096, .chunk = 128}).fits());
    EXPECT_FALSE(plan({.memory = {needed - 1}, .context = 4096, .chunk = 128}).fits());
}

TEST_F(Planning, ShorterStepsComeBeforeASmallerContext) {
    const Plan tight = plan({.memory = {least_for(32768)}});
    ASSERT_TRUE(tight.fits());
    EXPECT_EQ(context_of(tight), 32768);
    EXPECT_LT(tight.program->capacity().tokens, plan({}).program->capacity().tokens);
}

TEST_F(Planning, TheDefaultContextIsHalvedUntilItFitsAndThatIsSaid) {
    const Plan smaller = plan({.memory = {least_for(8192)}});
    ASSERT_TRUE(smaller.fits());
    EXPECT_EQ(context_of(smaller), 8192);
    EXPECT_LE(smaller.program->footprint().total(), smaller.budget);
    EXPECT_TRUE(mentions(warnings(smaller), {"the context is 8192", "32768 tokens needs"}));
}

TEST_F(Planning, ANamedContextIsRefusedWithRemediesThatWork) {
    const uint64_t budget = std::max(least_for(16384), least_for(32768, CacheType::fp8));
    EXPECT_TRUE(mentions(refusal_of(plan({.memory = {budget}, .context = 32768})),
                         {"does not fit", "on cpu", bytes_text(budget), "--ctx 16384 fits", "--kv-cache fp8 fits"}));
    EXPECT_TRUE(plan({.memory = {budget}, .context = 16384}).fits());
    EXPECT_TRUE(plan({.memory = {budget}, .context = 32768, .cache = CacheType::fp8}).fits());
}

TEST_F(Planning, NoRemedyIsOfferedThatWouldNotHelp) {
    const std::string refusal = refusal_of(plan({.memory = {1000}}));
    EXPECT_TRUE(mentions(refusal, {"does not fit", "weights"}));
    EXPECT_FALSE(mentions(refusal, {" fits"}));
}

TEST_F(Planning, CardsAreNotLookedForIfTheCpuIsAskedFor) {
    const auto cards = [](const std::string&) -> std::vector<Device> {
        throw std::logic_error("the cards were looked for");
    };
    EXPECT_EQ(make_plan(*model_, {.devices = "cpu", .threads = 3}, cards).program->device().threads, 3);
    EXPECT_EQ(make_plan(*model_, {.precise = true}, cards).program->device().kind, Device::scalar);
}

TEST_F(Planning, AnUnusableCardIsPassedOverWithItsRemedyUnlessItWasNamed) {
    const std::vector<Device> cards = {card(0, 20 * kGiB, "update the driver")};
    const Plan automatic = plan({}, cards);
    EXPECT_EQ(device_of(automatic), "cpu");
    EXPECT_TRUE(mentions(warnings(automatic), {"cuda:0", "a test card", "update the driver"}));
    EXPECT_TRUE(fails_with(Status::device, {"update the driver"}, [&] { plan({.devices = "cuda:0"}, cards); }));
}

TEST_F(Planning, ADeviceThatIsNotThereIsRefusedWithThoseThatAre) {
    EXPECT_TRUE(fails_with(Status::not_found, {"cuda:1", "cpu, cuda:0"},
                           [&] { plan({.devices = "cuda:1"}, {card(0, kGiB)}); }));
}

TEST_F(Planning, OptionsThatCannotBeHonouredAreRefused) {
    const std::pair<PlanOptions, const char*> cases[] = {
        {{.memory = {kGiB, kGiB}}, "2 budgets"},
        {{.devices = "cuda:0", .precise = true}, "--precise"},
        {{.devices = ""}, "--devices takes"},
        {{.devices = "cpu,"}, "--devices takes"},
        {{.devices = "auto,cpu"}, "--devices takes"},
        {{.devices = "cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu"}, "at most 8"},
        {{.devices = "cuda:0,cpu,cpu"}, "only once"},
        {{.devices = "sm_86"}, "kerf plan"},
        {{.devices = "sm_75", .absent_cards = true}, "sm_80, sm_86"},
        {{.shares = {3, 1}}, "each of cpu"},
        {{.devices = "cpu,cpu", .shares = {1}}, "each of cpu,cpu"},
        {{.devices = "cpu,cpu", .shares = {0, 0}}, "above 0"},
    };
    for (const auto& refused : cases)
        EXPECT_TRUE(fails_with(Status::invalid_argument, {refused.second}, [&] { plan(refused.first); }));
}

// Planning touches no device, so these need the CUDA backend but no GPU.
class PlanningForCards : public Planning {
    void SetUp() override {
        if (!KERF_HAS_CUDA) GTEST_SKIP() << "this build has no CUDA backend";
    }
};

TEST_F(PlanningForCards, TheCardWithTheMostFreeMemoryIsTakenAndTheOtherSaidToBeIdle) {
    const Plan chosen = plan({}, {card(0, 8 * kGiB), card(1, 20 * kGiB)});
    EXPECT_EQ(device_of(chosen), "cuda:1");
    EXPECT_EQ(chosen.budget, 20 * kGiB - kGiB / 2);
    EXPECT_TRUE(mentions(warnings(chosen), {"cuda:0 stays idle", "--devices cuda:1,cuda:0"}));
}

TEST_F(PlanningForCards, ANamedCardIsTakenWithoutComment) {
    const Plan chosen = plan({.devices = "cuda:0"}, {card(0, 8 * kGiB), card(1, 20 * kGiB, "too old")});
    EXPECT_EQ(device_of(chosen), "cuda:0");
    EXPECT_EQ(warnings(chosen), "");
}

TEST_F(PlanningForCards, TheCpuTakesWhatNoCardHoldsUnlessACardWasNamed) {
    const std::vector<Device> cards = {card(0, kGiB / 4)};
    const Plan automatic = plan({}, cards);
    EXPECT_TRUE(automatic.fits());
    EXPECT_EQ(device_of(automatic), "cpu");
    EXPECT_TRUE(mentions(warnings(automatic), {"running on cpu, because", "on cuda:0"}));
    EXPECT_TRUE(mentions(refusal_of(plan({.devices = "cuda:0"}, cards)), {"does not fit", "on cuda:0"}));
}

TEST_F(PlanningForCards, CardsThatAreNotThereAreTakenToBeTheBestKnownOfTheirKind) {
    const Plan two = plan({.devices = "sm_86,sm_120", .memory = {12 * kGiB}, .absent_cards = true});
    EXPECT_TRUE(two.fits());
    EXPECT_EQ(two.devices.at(0).budget, 12 * kGiB);
    EXPECT_EQ(two.devices.at(1).budget, 30 * kGiB + kGiB / 2);
    EXPECT_TRUE(mentions(warnings(two), {"sm_120 is taken to be the RTX 5090"}));
    EXPECT_FALSE(mentions(warnings(two), {"RTX 3090"}));
}

TEST_F(PlanningForCards, ABudgetIsThatOfTheFirstDevice) {
    const std::vector<Device> cards = {card(0, 20 * kGiB)};
    EXPECT_EQ(plan({.memory = {kGiB}}, cards).budget, kGiB);
    EXPECT_EQ(device_of(plan({.memory = {1000}}, cards)), "cpu");
}

}  // namespace
}  // namespace kerf
