// What the planner chooses on machines with several devices. Scalar programs stand in for the cards, so that these
// tests need no CUDA backend, and can run what was planned.
#include <algorithm>
#include <set>

#include "cli/wording.h"
#include "models/plan/plan.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

constexpr uint64_t kMargin = uint64_t{512} << 20, kPlenty = uint64_t{1} << 30;
constexpr int kLayers = 8, kContext = 2048;

SyntheticModel model_with(bool experts) {
    SyntheticModel model(64, 512, false, {Codes::f32}, true);
    Random random(2);
    model.weights = [&](int rows, int inputs) { return random.weight({Codes::f32}, rows, inputs); };
    for (int layer = 0; layer < kLayers; ++layer) {
        Attention attention = model.attention(8, 4, 4);
        model.add_layer(std::move(attention),
                        experts ? FeedForward(model.mixture(8, 2, 256, 64)) : GatedMlp{model.mlp(2048)});
    }
    model.weights = {};
    return model;
}

// It is as slow as the model is small, so that the same costs decide as at full size. Its link costs nothing.
Device card(int index, uint64_t budget, double speed = 1) {
    return {.kind = Device::cuda,
            .index = index,
            .model = "a test card",
            .free_bytes = budget + kMargin,
            .speeds = {.memory = speed * 6e8, .f16 = speed * 5e9, .int8 = speed * 2e10, .link = 1e15}};
}

std::string warnings(const Plan& plan) { return cli::with_flags(join(messages_of(plan.warnings), "\n")); }
std::string refusal_of(const Plan& plan) { return plan.refusal ? cli::with_flags(plan.refusal->message()) : ""; }

std::string names(const Plan& plan) {
    std::vector<std::string> working;
    for (const Plan::Use& use : plan.devices)
        if (!use.parts.empty()) working.push_back(use.device.name());
    return join(working, ",");
}

class Placing : public testing::Test {
protected:
    // Short steps, unless a test asks for others, so that the weights decide what fits.
    Plan plan(const Model& model, const std::vector<Device>& cards, PlanOptions options = {}) const {
        if (options.context == 0) options.context = kContext;
        if (options.chunk == 0) options.chunk = 16;
        return plan_as_given(model, cards, options);
    }

    Plan plan_as_given(const Model& model, const std::vector<Device>& cards, const PlanOptions& options) const {
        const auto compiler = [&](const Graph& graph, const Device& device, const Capacity& capacity) {
            for (const Op& op : graph.ops)
                if (device.kind == Device::cuda && cards_lack_(op))
                    throw Error(Status::unsupported, "the card lacks an op");
            if (device.int8_activations) compiled_for_int8_.insert(device.name());
            Device stand_in = scalar_device(1);
            stand_in.label = device.name();
            return compile(graph, stand_in, capacity);
        };
        Plan made = make_plan(
            model, options, [&](const std::string&) { return cards; }, compiler);
        for (const Plan::Use& use : made.devices) EXPECT_TRUE(!made.fits() || use.footprint.total() <= use.budget);
        return made;
    }

    // That many hundredths of what the model takes on one card.
    uint64_t percent(const Model& model, int hundredths) const {
        return plan(model, {card(0, kPlenty)}).program->footprint().total() * hundredths / 100;
    }

    static void expect_right_logits(const Model& model, const Plan& plan) {
        ASSERT_EQ(refusal_of(plan), "");
        const std::vector<int> tokens = {3, 500, 77}, pages = {0};
        plan.program->load({});
        plan.program->run({{{0, 0, 3, 1, pages}}, tokens});
        std::vector<float> got(model.info().vocabulary);
        plan.program->read(plan.logits, got);
        const std::vector<float> all = logits_of(model, scalar_device(1), tokens, {3});
        EXPECT_LT(worst_error(got, std::span(all).last(got.size()), model.info().vocabulary), kPreciseTolerance);
    }

    const SyntheticModel dense_ = model_with(false), sparse_ = model_with(true);
    mutable std::set<std::string> compiled_for_int8_;
    std::function<bool(const Op&)> cards_lack_ = [](const Op&) { return false; };
};

TEST_F(Placing, TakesTheCardsThatAddSpeedAndEqualOnesInEqualShares) {
    const Plan chosen = plan(dense_, {card(0, kPlenty - 999), card(1, kPlenty / 3, 0.01), card(2, kPlenty)});
    EXPECT_EQ(names(chosen), "cuda:0,cuda:2");
    EXPECT_EQ(chosen.program->device().name(), "cuda:0,cuda:2");
    EXPECT_EQ(chosen.devices[0].share, 0.5);
    EXPECT_TRUE(mentions(warnings(chosen), {"cuda:1 stays idle", "--devices cuda:0,cuda:2,cuda:1 uses it too"}));
    expect_right_logits(dense_, chosen);
}

TEST_F(Placing, CardsWhoseMemoryIsReclaimableArePlannedAsIfEmpty) {
    const uint64_t each = percent(dense_, 70);
    const Plan alone = plan(dense_, {card(0, each), card(1, each)});
    const Plan beside = plan(dense_, {card(0, 5), card(1, each)}, {.reclaimable = {{"cuda:0", each - 5}}});
    EXPECT_EQ(names(beside), "cuda:0,cuda:1");
    EXPECT_EQ(warnings(beside), warnings(alone));
    for (const Plan::Use& use : alone.devices) {
        EXPECT_EQ(beside.claims.at(use.device.name()).bytes, use.footprint.total());
        EXPECT_EQ(beside.claims.at(use.device.name()).budget, each);
    }
}

TEST_F(Placing, AFasterCardGetsMoreOfTheWork) {
    const Plan chosen = plan(dense_, {card(0, kPlenty), card(1, kPlenty, 2)});
    EXPECT_NEAR(chosen.devices.at(1).share, 2.0 / 3, 0.01);
    expect_right_logits(dense_, chosen);
}

TEST_F(Placing, TheLinkDecidesBetweenTensorsAndLayersAndThePlanSaysWhy) {
    for (const auto& [link, mode] : {std::pair{1e8, SplitMode::tensor}, {1e6, SplitMode::layer}}) {
        const Plan chosen =
            plan(dense_, {card(0, kPlenty), card(1, kPlenty)}, {.devices = "cuda:0,cuda:1", .link_speed = link});
        ASSERT_EQ(chosen.estimates.size(), 2);
        EXPECT_EQ(chosen.estimates.at(chosen.chosen_estimate.value()).mode, mode);
        EXPECT_LT(chosen.estimates[0].round_seconds(), chosen.estimates[1].round_seconds());
        EXPECT_EQ(chosen.devices[0].layers, mode == SplitMode::layer ? kLayers / 2 : kLayers);
        EXPECT_EQ(warnings(chosen), "");
    }
}

TEST_F(Placing, ASplitThatSlowsPromptsDownSaysSoUnlessItWasAskedFor) {
    std::vector<Device> cards = {card(0, kPlenty), card(1, kPlenty)};
    for (Device& each : cards) each.speeds.f16 = 200 * each.speeds.memory;  // about as on a real one
    const double alone = plan(dense_, cards, {.devices = "cuda:0"}).estimates.at(0).prefill;
    int slower = 0;
    for (const double link : {1e6, 1e7, 2e7, 4e7, 1e8, 1e9}) {
        PlanOptions options{.devices = "cuda:0,cuda:1", .link_speed = link};
        const Plan chosen = plan(dense_, cards, options);
        const Estimate& estimate = chosen.estimates.at(chosen.chosen_estimate.value());
        const bool is_slower = estimate.mode == SplitMode::tensor && estimate.prefill < 0.9 * alone;
        slower += is_slower;
        EXPECT_EQ(warnings(chosen).find("of one card's speed") != std::string::npos, is_slower) << link;
        options.mode = SplitMode::tensor;
        EXPECT_EQ(warnings(plan(dense_, cards, options)), "");
    }
    EXPECT_GT(slower, 0);
}

TEST_F(Placing, CardsThatAddNoSpeedAreTakenOnlyForTheirMemory) {
    for (const auto& [size, expected] :
         {std::pair{100, "cuda:0"}, {60, "cuda:0,cuda:1"}, {45, "cuda:0,cuda:1,cuda:2"}}) {
        const uint64_t budget = percent(sparse_, size);
        EXPECT_EQ(names(plan(sparse_, {card(0, budget, 1e6), card(1, budget, 1e6), card(2, budget, 1e6)})), expected);
    }
}

TEST_F(Placing, ACardWithADisplayKeepsAWiderMargin) {
    Device display = card(0, 2 * kPlenty);
    display.watchdog = true;
    EXPECT_EQ(plan(dense_, {display}).budget, 2 * kPlenty - kMargin);
}

TEST_F(Placing, OnlyTheNamedCardsAreOpened) {
    std::vector<std::string> lists;
    const CardFinder finder = [&](const std::string& list) {
        lists.push_back(list);
        return std::vector{card(0, kPlenty), card(1, 0)};
    };
    const auto compiler = [](const Graph& graph, const Device&, const Capacity& capacity) {
        return compile(graph, scalar_device(1), capacity);
    };
    EXPECT_FALSE(make_plan(dense_, {.devices = "cuda:1"}, finder, compiler).fits());
    EXPECT_EQ(lists, std::vector<std::string>{"cuda:1"});
}

TEST_F(Placing, SharesAreEqualIfThatFitsAndElseFollowTheBudgets) {
    const PlanOptions both{.devices = "cuda:0,cuda:1"};
    EXPECT_EQ(plan(dense_, {card(0, kPlenty), card(1, percent(dense_, 55))}, both).devices[0].share, 0.5);
    const Plan unequal = plan(dense_, {card(0, percent(dense_, 26)), card(1, percent(dense_, 78))});
    EXPECT_EQ(warnings(unequal), "");
    EXPECT_NEAR(unequal.devices.at(0).share, 0.25, 0.02);
    expect_right_logits(dense_, unequal);
}

TEST_F(Placing, AnotherCardComesBeforeVeryShortSteps) {
    const uint64_t budget = plan(sparse_, {card(0, kPlenty)}, {.chunk = 64}).program->footprint().total();
    const Plan two = plan_as_given(sparse_, {card(0, budget), card(1, budget)}, {.context = kContext});
    EXPECT_EQ(names(two), "cuda:0,cuda:1");
    const Plan one = plan_as_given(sparse_, {card(0, budget)}, {.context = kContext});
    EXPECT_EQ(names(one), "cuda:0");
    EXPECT_EQ(one.program->capacity().tokens, 64);
}

TEST_F(Placing, ByLayersEachDeviceGetsItsShareOfThem) {
    const Plan chosen = plan(dense_, {}, {.devices = "cpu,cpu", .shares = {3, 1}, .mode = SplitMode::layer});
    EXPECT_EQ(chosen.devices[0].layers, 6);
    EXPECT_EQ(chosen.devices[1].layers, 2);
    EXPECT_EQ(warnings(chosen), "");
    expect_right_logits(dense_, chosen);
}

TEST_F(Placing, AsFewExpertsStayInRamAsNeedBe) {
    uint64_t budget = percent(sparse_, 90);
    for (int layers = 1; layers <= kLayers; ++layers) {
        const Plan chosen = plan(sparse_, {card(0, budget)});
        ASSERT_EQ(names(chosen), "cuda:0,cpu");
        EXPECT_EQ(chosen.devices[0].layers, kLayers);
        EXPECT_EQ(chosen.devices[1].expert_layers, layers);
        EXPECT_TRUE(mentions(warnings(chosen), {text("the experts of {} of 8 layers stay in RAM, because", layers)}));
        if (layers % 4 == 0) expect_right_logits(sparse_, chosen);
        budget = chosen.devices[0].footprint.total();
        EXPECT_EQ(plan(sparse_, {card(0, budget--)}).devices.at(1).expert_layers, layers);
    }
    EXPECT_GT(plan(sparse_, {card(0, budget)}).devices.at(1).layers, 0);
}

TEST_F(Placing, TwoCardsLeaveExpertsInRamInEitherMode) {
    const uint64_t budget = percent(sparse_, 30);
    for (const SplitMode mode : {SplitMode::tensor, SplitMode::layer}) {
        const Plan chosen = plan(sparse_, {card(0, budget), card(1, budget)}, {.mode = mode});
        ASSERT_EQ(names(chosen), "cuda:0,cuda:1,cpu");
        EXPECT_NEAR(chosen.devices[2].expert_layers, 4.5, 0.5);
        expect_right_logits(sparse_, chosen);
    }
}

TEST_F(Placing, ADenseModelSpillsAsFewLayersAsNeedBe) {
    const Plan chosen = plan(dense_, {card(0, percent(dense_, 70))});
    EXPECT_EQ(chosen.devices.at(0).layers, 5);
    EXPECT_TRUE(mentions(warnings(chosen), {"3 of 8 layers run on the CPU, because", "on cuda:0"}));
    expect_right_logits(dense_, chosen);
}

TEST_F(Placing, TheCpuBesideACardGetsOnlyWhatThatCannotHoldUnlessItHasAShare) {
    const std::vector<Device> cards = {card(0, kPlenty)};
    const Plan unneeded = plan(dense_, cards, {.devices = "cpu,cuda:0"});
    EXPECT_EQ(names(unneeded), "cuda:0");
    EXPECT_EQ(unneeded.devices.size(), 2);
    EXPECT_EQ(warnings(unneeded), "");

    const Plan shared = plan(dense_, cards, {.devices = "cuda:0,cpu", .shares = {3, 1}});
    EXPECT_EQ(shared.devices[1].layers, 2);
    expect_right_logits(dense_, shared);
    EXPECT_EQ(names(plan(dense_, cards, {.devices = "cuda:0,cpu", .shares = {0, 1}})), "cpu");
}

TEST_F(Placing, TheContextComesBeforeTheDevicesAndTheOtherChoiceIsOffered) {
    const std::vector<Device> cards = {card(0, percent(sparse_, 100))};
    const Plan chosen = plan_as_given(sparse_, cards, {.chunk = 16});
    EXPECT_EQ(chosen.program->capacity().context, 32768);
    EXPECT_TRUE(mentions(warnings(chosen), {"--ctx 2048 avoids that"}));

    const Plan confined = plan_as_given(sparse_, cards, {.devices = "cuda:0", .chunk = 16});
    EXPECT_TRUE(mentions(warnings(confined), {"the context is 2048", "--devices cuda:0,cpu holds it"}));
}

TEST_F(Placing, ADeviceNamedTwiceIsTwoThatShareItsMemoryAndThreads) {
    const Plan cards = plan(dense_, {card(0, kPlenty)}, {.devices = "cuda:0,cuda:0,cuda:0", .memory = {kPlenty / 2}});
    EXPECT_EQ(cards.devices[1].budget, kPlenty / 4);
    EXPECT_EQ(cards.budget, kPlenty);
    EXPECT_EQ(plan(dense_, {}, {.devices = "cpu,cpu", .threads = 6}).devices[1].device.threads, 3);
}

TEST_F(Placing, ADeviceWithNoShareIsSaidToBeIdle) {
    const Plan chosen = plan(dense_, {card(0, kPlenty), card(1, kPlenty)}, {.shares = {0, 1}});
    EXPECT_EQ(names(chosen), "cuda:1");
    EXPECT_TRUE(mentions(warnings(chosen), {"cuda:0 stays idle"}));
}

TEST_F(Placing, ABudgetBeyondWhatIsFreeIsWarnedOf) {
    Device full = card(0, 0);
    full.free_bytes = 1000;
    EXPECT_TRUE(mentions(warnings(plan(dense_, {full}, {.memory = {kPlenty}})), {"on cuda:0", "only 1000 B is free"}));
}

TEST_F(Placing, ACardThatSharesTheHostsMemorySharesItsBudget) {
    Device unified = card(0, 5 * kPlenty);
    unified.shares_host_memory = true;
    const uint64_t budget = percent(sparse_, 80);
    EXPECT_TRUE(plan(sparse_, {card(0, kPlenty)}, {.memory = {budget}}).fits());
    EXPECT_FALSE(plan(sparse_, {unified}, {.memory = {budget}}).fits());
    EXPECT_FALSE(plan(sparse_, {unified}, {.devices = "cuda:0,cpu", .memory = {budget}, .shares = {1, 1}}).fits());
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"one budget"}, [&] {
        plan(sparse_, {unified}, {.memory = {budget, budget}});
    }));
}

TEST_F(Placing, TheHostPaysForWhatTheCardsPin) {
    const uint64_t on_card = percent(sparse_, 50);
    const Plan roomy = plan(sparse_, {card(0, on_card)});
    const uint64_t pinned = roomy.devices[0].footprint.host, on_host = roomy.devices[1].footprint.total();
    ASSERT_GT(pinned, 0);
    const auto expert_layers = [&](uint64_t host) {
        const Plan tight = plan(sparse_, {card(0, on_card)}, {.memory = {on_card, host}});
        return tight.fits() ? tight.devices.at(1).expert_layers : 0;
    };
    EXPECT_GT(expert_layers(on_host + pinned), 0);
    EXPECT_EQ(expert_layers(on_host + pinned - 1), 0);
}

TEST_F(Placing, StepsTooShortToFetchExpertsAreWarnedOfWithTheBudgetThatAvoidsThem) {
    const uint64_t on_card = percent(sparse_, 70);
    const std::vector<Device> cards = {card(0, kPlenty)};
    const Plan shortest = plan(sparse_, cards, {.memory = {on_card}, .context = 128, .chunk = 64});
    EXPECT_FALSE(mentions(warnings(shortest), {"prompts are slow"}));

    const uint64_t on_host = shortest.devices.at(1).footprint.total() + shortest.devices[0].footprint.host;
    const Plan tight = plan_as_given(sparse_, cards, {.memory = {on_card, on_host}, .context = 128});
    ASSERT_EQ(tight.program->capacity().tokens, 64);
    EXPECT_TRUE(mentions(warnings(tight), {"prompts are slow", "steps of 64 tokens", "in steps of 128",
                                           "a budget of 1G for the CPU avoids that"}));

    const Plan roomy = plan_as_given(sparse_, cards, {.memory = {on_card, kPlenty}, .context = 128});
    EXPECT_EQ(roomy.program->capacity().tokens, 128);
    EXPECT_FALSE(mentions(warnings(roomy), {"prompts are slow"}));
}

TEST_F(Placing, ASplitModeThatIsNotFollowedIsWarnedOf) {
    const auto told = [&](const char* devices, std::vector<double> shares, SplitMode mode) {
        return warnings(plan(dense_, {card(0, kPlenty), card(1, kPlenty)},
                             {.devices = devices, .shares = std::move(shares), .mode = mode}));
    };
    EXPECT_TRUE(mentions(told("cuda:0,cpu", {1, 1}, SplitMode::tensor), {"--split-mode tensor", "4 whole layers"}));
    EXPECT_TRUE(mentions(told("cuda:0,cpu", {}, SplitMode::tensor), {"--split-mode has no effect", "cuda:0 alone"}));
    EXPECT_EQ(told("cuda:0,cpu", {1, 1}, SplitMode::layer), "");
    EXPECT_EQ(told("cuda:0,cuda:1", {1, 1}, SplitMode::tensor), "");
}

TEST_F(Placing, ActivationsHaveEightBitsByDefaultOnlyOnCardsThatAreMuchFasterSo) {
    const auto int8_on = [&](int architecture, const PlanOptions& options) {
        Device only = card(0, kPlenty);
        only.architecture = architecture;
        compiled_for_int8_.clear();
        plan(dense_, {only}, options);
        return join({compiled_for_int8_.begin(), compiled_for_int8_.end()}, ",");
    };
    for (const int architecture : {86, 89, 120, 121}) EXPECT_EQ(int8_on(architecture, {}), "cuda:0") << architecture;
    for (const int architecture : {80, 87, 90, 100, 110}) EXPECT_EQ(int8_on(architecture, {}), "") << architecture;
    EXPECT_EQ(int8_on(86, {.activations = Activations::f16}), "");
    EXPECT_EQ(int8_on(86, {.precise = true}), "");
    EXPECT_EQ(int8_on(90, {.devices = "cuda:0,cpu", .shares = {1, 1}, .activations = Activations::int8}), "cuda:0");
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"f32"},
                           [&] { int8_on(86, {.precise = true, .activations = Activations::int8}); }));
}

TEST_F(Placing, ActivationsAreSaidToHaveNoEffectWithoutACard) {
    EXPECT_EQ(warnings(plan(dense_, {card(0, kPlenty)}, {.activations = Activations::f16})), "");
    EXPECT_TRUE(
        mentions(warnings(plan(dense_, {}, {.activations = Activations::f16})), {"--activations has no effect"}));
}

TEST_F(Placing, AdviceIsData) {
    const Plan confined = plan_as_given(sparse_, {card(0, percent(sparse_, 100))}, {.devices = "cuda:0", .chunk = 16});
    ASSERT_EQ(confined.warnings.size(), 1);
    EXPECT_EQ(confined.warnings[0].kind, Advice::Kind::shorter_context);
    EXPECT_EQ(std::ranges::count(confined.warnings[0].remedies, Remedy{Setting::devices, "cuda:0,cpu"}), 1);
}

TEST_F(Placing, ARemedyNamesTheContextThatItGivesIfThatIsSmaller) {
    const std::vector<Device> cards = {card(0, percent(dense_, 50)), card(1, percent(dense_, 60))};
    PlanOptions options{.devices = "cuda:0,cuda:1", .chunk = 16, .shares = {9, 1}};
    const std::string refusal = refusal_of(plan_as_given(dense_, cards, options));
    options.shares.clear();
    const int context = plan_as_given(dense_, cards, options).program->capacity().context;
    ASSERT_LT(context, kDefaultContext);
    EXPECT_TRUE(mentions(refusal, {text("leaving out --split fits with a context of {};", context)}));

    options = {.devices = "cuda:0", .memory = {1000}, .chunk = 16};
    EXPECT_TRUE(refusal_of(plan_as_given(dense_, cards, options)).ends_with("--devices cuda:0,cpu fits"));
}

TEST_F(Placing, ARefusalGivesEachDevicesBytesAndOnlyRemediesThatFit) {
    const uint64_t large = percent(dense_, 80), small = percent(dense_, 30);
    const std::vector<Device> cards = {card(0, large), card(1, small)};
    const std::string refusal = refusal_of(plan(dense_, cards, {.devices = "cuda:0,cuda:1", .shares = {1, 1}}));
    EXPECT_TRUE(mentions(refusal, {"on cuda:0", bytes_text(large), "on cuda:1", bytes_text(small),
                                   "leaving out --split fits", "--devices cuda:0,cuda:1,cpu fits"}));
    for (const char* useless : {"--ctx", "--kv-cache", "--parallel"}) EXPECT_FALSE(mentions(refusal, {useless}));
    EXPECT_TRUE(mentions(refusal_of(plan(dense_, cards, {.devices = "cuda:0"})), {"--devices auto fits"}));
    EXPECT_FALSE(mentions(refusal_of(plan(dense_, cards, {.memory = {1000, 1000, 1000}})), {" fits"}));
}

TEST_F(Placing, WhatTheCardsCannotRunMakesWayForTheNextChoice) {
    cards_lack_ = [](const Op& op) {
        const auto* experts = std::get_if<op::Experts>(&op);
        return std::holds_alternative<op::AllReduce>(op) || (experts && experts->ticket);
    };
    const uint64_t budget = percent(sparse_, 70);
    const std::vector<Device> two = {card(0, budget), card(1, budget)};
    EXPECT_TRUE(mentions(warnings(plan(dense_, {card(0, kPlenty), card(1, kPlenty)})),
                         {"the split is by layers, because the card lacks"}));
    EXPECT_TRUE(mentions(warnings(plan(sparse_, two)), {"the split is by layers", "the card lacks an op"}));
    EXPECT_TRUE(mentions(warnings(plan(sparse_, {two[0]})), {"layers run on the CPU", "the card lacks an op"}));
    EXPECT_TRUE(fails_with(Status::unsupported, {"the card lacks an op"},
                           [&] { plan(sparse_, two, {.devices = "cuda:0,cuda:1", .mode = SplitMode::tensor}); }));
}

}  // namespace
}  // namespace kerf::test
