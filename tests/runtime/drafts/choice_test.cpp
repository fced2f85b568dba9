// What is drafted, and how much.
#include <numeric>

#include "runtime/engine/drafters/lookup.h"
#include "runtime/loaded_model.h"
#include "tests/models/fixture.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"

namespace kerf::test {
namespace {

using Tokens = std::vector<int>;

TEST(Lookup, ContinuesTheLongestMatchAndAmongEqualOnesTheLatest) {
    const Proposal longest = RepeatFinder().propose(Tokens{0, 1, 2, 3, 40, 41, 9, 1, 2, 3, 50, 51, 0, 1, 2, 3}, 2);
    EXPECT_EQ(longest.tokens, (Tokens{40, 41}));
    EXPECT_EQ(longest.evidence, 4);
    EXPECT_EQ(RepeatFinder().propose(Tokens{1, 2, 3, 40, 1, 2, 3, 50, 1, 2, 3}, 1).tokens, Tokens{50});
    EXPECT_EQ(RepeatFinder().propose(Tokens{1, 2, 3, 40, 2, 3}, 1).tokens, Tokens{});
}

TEST(Lookup, FollowsALoopBeyondTheEndAndStopsAtAnImage) {
    EXPECT_EQ(RepeatFinder().propose(Tokens{1, 2, 1, 2, 1}, 5).tokens, (Tokens{2, 1, 2, 1, 2}));
    EXPECT_EQ(RepeatFinder().propose(Tokens{1, 2, 3, 4, -7, -8, 1, 2, 3}, 5).tokens, Tokens{4});
}

TEST(Lookup, FindsWhatASequenceHasGainedSinceTheLastCall) {
    RepeatFinder finder;
    Tokens tokens(50000);
    std::iota(tokens.begin(), tokens.end(), 0);
    EXPECT_EQ(finder.propose(std::span(tokens).first(10), 3).tokens, Tokens{});
    tokens.insert(tokens.end(), {20000, 20001, 20002});
    EXPECT_EQ(finder.propose(tokens, 3).tokens, (Tokens{20003, 20004, 20005}));
}

GenerationStats stats_of(const Model& model, const DraftOptions& drafts, const Sampling& sampling, int tokens) {
    Engine engine(make_plan(model, {.devices = "cpu", .context = 256, .threads = 1, .draft = drafts}), {});
    return engine.submit({.prompt = Tokens{5, 6}, .options = {.sampling = sampling, .max_tokens = tokens}})
        .drain()
        .stats;
}

TEST(DraftCount, GrowsToTheMostWhileEveryDraftIsRight) {
    const ScriptedModel endless({"a", "b", "c", "d", "e"});
    const GenerationStats stats = stats_of(*describe(endless.path()), {.lookup = true}, {}, 250);
    EXPECT_EQ(stats.accepted, stats.drafted);
    EXPECT_LT(stats.rounds, 250 / (kMostDrafts + 1) + 16);
}

TEST(DraftCount, FallsToNextToNothingWhereNoneIs) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5").describe(), other = Fixture("llama").describe();
    const Sampling never_repeating{.presence_penalty = 1000, .frequency_penalty = 1000};
    const GenerationStats stats = stats_of(*model, {.lookup = true, .model = other.get()}, never_repeating, 100);
    EXPECT_LE(stats.drafted, 10);
}

TEST(DraftCount, TheHeadIsTriedEverMoreSeldomWhereItIsWrong) {
    const Sampling never_repeating{.presence_penalty = 1000, .frequency_penalty = 1000};
    const GenerationStats stats =
        stats_of(*Fixture("qwen3_5").describe(), {.lookup = true, .head = true}, never_repeating, 90);
    EXPECT_GE(stats.drafted, 3);
    EXPECT_LE(stats.drafted, 15);
}

TEST(DraftCount, FollowsTheAcceptanceAndTheLoad) {
    const Plan plan =
        make_plan(*Fixture("llama").describe(), {.devices = "cpu", .threads = 1, .draft = {.lookup = true}});
    const auto drafts_at = [&](double chance, int sequences) {
        return best_depth(std::vector(kMostDrafts, chance), {.each = 0.05}, plan.drafting.step_cost, sequences).drafts;
    };
    EXPECT_EQ(drafts_at(0.05, 1), 0);
    EXPECT_GT(drafts_at(0.7, 1), 0);
    EXPECT_GT(drafts_at(0.95, 1), drafts_at(0.7, 1));
    EXPECT_LT(drafts_at(0.7, 32), drafts_at(0.7, 1));
}

TEST(SmallModel, OneWithOtherTokensIsRefusedByName) {
    const ChatModel model("llama"), sibling("qwen3");
    const ScriptedModel stranger;
    const auto open_with = [&](const std::string& drafter) {
        LoadOptions options{.plan = {.devices = "cpu", .context = 64, .threads = 1}};
        options.set_draft(drafter);
        return LoadedModel::open(model.path(), options, {})->memory();
    };
    EXPECT_GT(open_with(sibling.path()), open_with("lookup"));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {stranger.path(), "cannot draft for", model.path().native()},
                           [&] { open_with(stranger.path()); }));
}

}  // namespace
}  // namespace kerf::test
