#include "runtime/engine/generation.h"

#include <algorithm>

#include "tests/runtime/scripted_model.h"

namespace kerf {
namespace {

using test::byte_tokens, test::fails_with, test::kThinkingScript, test::ScriptedModel;

// A scripted model, loaded.
struct Speaker {
    explicit Speaker(const ScriptedModel& model = ScriptedModel(), int context = 64, int slots = 1)
        : language(*Checkpoint::open(model.path())),
          engine(make_plan(*test::describe(model.path()),
                           {.devices = "cpu", .context = context, .parallel = slots, .threads = 1, .chunk = 8}),
                 [](uint64_t, uint64_t) {}) {}

    Generation start(std::vector<int> prompt, const GenerationOptions& options = {}, int slot = 0) {
        return {engine, slot, language, std::move(prompt), ReplyParser::create(ReplyFormat::qwen, "", {}), options};
    }

    struct Outcome : Reply {
        Finish finish;
        GenerationStats stats;
        std::vector<std::string> pieces;
    };

    Outcome reply(const GenerationOptions& options = {}, std::vector<int> prompt = byte_tokens("abc")) {
        Generation generation = start(std::move(prompt), options);
        Outcome outcome{};
        while (generation.finish() == Finish::not_yet) {
            for (const ReplyEvent& event : generation.step()) {
                outcome.add(event);
                outcome.pieces.push_back(event.text);
            }
        }
        outcome.finish = generation.finish();
        outcome.stats = generation.stats();
        return outcome;
    }

    Language language;
    Engine engine;
};

TEST(Generation, AStopTokenEndsTheReplyAndIsNotShown) {
    const auto reply = Speaker().reply();
    EXPECT_EQ(reply.answer, "Hello there!");
    EXPECT_EQ(reply.finish, Finish::stop);
    EXPECT_EQ(reply.stats.prompt, 3);
    EXPECT_EQ(reply.stats.generated, 4);
}

TEST(Generation, TheCheckpointMayNameItsOwnStopToken) {
    const ScriptedModel model;
    model.folder.write("generation_config.json", R"({"eos_token_id": [33]})");  // '!'
    EXPECT_EQ(Speaker(model).reply().answer, "Hello there");
}

TEST(Generation, AStopStringEndsTheReplyEvenAcrossTokens) {
    const auto reply = Speaker().reply({.stop = {"never", "lo th"}});
    EXPECT_EQ(reply.answer, "Hel");
    EXPECT_EQ(reply.finish, Finish::stop);
    EXPECT_EQ(reply.stats.generated, 2);
}

TEST(Generation, AStopStringIsNotLookedForInTheReasoning) {
    const auto reply = Speaker(ScriptedModel(kThinkingScript)).reply({.stop = {" two", "\n", "s"}});
    EXPECT_EQ(reply.reasoning, "one two three");
    EXPECT_EQ(reply.answer, "Ye");
}

TEST(Generation, TextThatOnlyBeganAStopStringIsGivenInTheEnd) {
    EXPECT_EQ(Speaker().reply({.stop = {"there!?"}}).answer, "Hello there!");
    EXPECT_EQ(Speaker().reply({.max_tokens = 2, .stop = {"there!"}}).answer, "Hello there");
}

TEST(Generation, MaxTokensCapsTheReply) {
    const std::string expected[] = {"", "Hello", "Hello there", "Hello there!"};
    for (int most = 0; most < 4; ++most) {
        const auto reply = Speaker().reply({.max_tokens = most});
        EXPECT_EQ(reply.answer, expected[most]);
        EXPECT_EQ(reply.finish, Finish::length);
    }
}

TEST(Generation, AFullContextEndsTheReply) {
    const auto reply = Speaker(ScriptedModel({"x", "y"}), 8).reply();
    EXPECT_EQ(reply.answer, "xyxyx");
    EXPECT_EQ(reply.finish, Finish::context);
}

TEST(Generation, APromptMustLeaveRoomForOneToken) {
    Speaker speaker(ScriptedModel(), 20);
    EXPECT_EQ(speaker.reply({}, std::vector<int>(19, 'a')).answer, "Hello");
    EXPECT_TRUE(
        fails_with(Status::context_full, {"20 tokens", "--ctx"}, [&] { speaker.start(std::vector<int>(20, 'a')); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"empty"}, [&] { speaker.start({}); }));
}

TEST(Generation, ACharacterThatSpansTokensComesWhole) {
    const auto reply = Speaker(ScriptedModel({"\xE2", "\x82", "\xAC", "5", "<|im_end|>"})).reply();
    EXPECT_EQ(reply.pieces, (std::vector<std::string>{"€", "5"}));
}

TEST(Generation, ALongPromptIsReadInStepsBeforeAnythingIsDrawn) {
    Speaker speaker;
    Generation generation = speaker.start(std::vector<int>(20, 'a'));
    for (const int left : {12, 4}) {
        EXPECT_TRUE(generation.step().empty());
        EXPECT_EQ(generation.prompt_left(), left);
    }
    EXPECT_EQ(generation.step().at(0).text, "Hello");
    EXPECT_EQ(generation.prompt_left(), 0);
}

TEST(Generation, TheNextTurnReusesThePromptAndTheReply) {
    Speaker speaker(ScriptedModel({"x", "y", "<|im_end|>"}));
    EXPECT_EQ(speaker.reply().stats.reused, 0);
    const auto next = speaker.reply({}, byte_tokens("abcxy more"));
    EXPECT_EQ(next.stats.reused, 5);
    EXPECT_EQ(next.answer, "xy");
    EXPECT_EQ(speaker.reply({}, byte_tokens("abd")).stats.reused, 2);
}

TEST(Generation, ReasoningIsToldApartFromTheAnswer) {
    const auto reply = Speaker(ScriptedModel(kThinkingScript)).reply();
    EXPECT_EQ(reply.reasoning, "one two three");
    EXPECT_EQ(reply.answer, "Yes");
}

TEST(Generation, AThinkBudgetCutsTheReasoningAndTheModelIsToldSo) {
    const std::string expected[] = {"", "one", "one two", "one two three", "one two three"};
    for (int budget = 0; budget < 5; ++budget) {
        Speaker speaker{ScriptedModel(kThinkingScript)};
        const auto reply = speaker.reply({.think_budget = budget});
        EXPECT_EQ(reply.reasoning, expected[budget]);
        EXPECT_EQ(reply.answer, "Yes");
        EXPECT_EQ(std::ranges::count(speaker.engine.tokens(0), ScriptedModel::think_end), 1) << "budget " << budget;
    }
}

TEST(Generation, TheTokensThatEndTheReasoningKeepWithinTheLimits) {
    const ScriptedModel model(kThinkingScript);
    const auto capped = Speaker(model).reply({.max_tokens = 3, .think_budget = 1});
    EXPECT_EQ(capped.finish, Finish::length);
    EXPECT_EQ(capped.stats.generated, 3);
    const auto full = Speaker(model, 6).reply({.think_budget = 1});
    EXPECT_EQ(full.finish, Finish::context);
    EXPECT_EQ(full.stats.generated, 3);
}

// Once the scripted token is penalized below the rest, which tie, the lowest id is drawn.
TEST(Generation, PenaltiesRememberOneReplyOnly) {
    Speaker speaker(ScriptedModel({"x", "y"}));
    const GenerationOptions options{.sampling = {.presence_penalty = 2 * ScriptedModel::kLogit}, .max_tokens = 3};
    for (int turn = 0; turn < 2; ++turn) EXPECT_EQ(speaker.reply(options).answer, std::string("xy\0", 3));
}

TEST(Generation, SeveralShareTheirSteps) {
    Speaker speaker(ScriptedModel(), 64, 3);
    Generation generations[] = {speaker.start(byte_tokens("a prompt of several steps"), {}, 0),
                                speaker.start({ScriptedModel::first_piece + 1}, {}, 1),
                                speaker.start(byte_tokens("abc"), {.max_tokens = 1}, 2)};
    Reply replies[3];
    for (;;) {
        std::vector<Engine::Feed> feeds;
        for (const Generation& generation : generations)
            if (generation.finish() == Finish::not_yet) feeds.push_back(generation.next_feed(2));
        if (feeds.empty()) break;
        const std::vector<int> drawn = speaker.engine.step(feeds);
        size_t next = 0;
        for (const Engine::Feed& feed : feeds) {
            const std::optional<int> token = feed.outputs ? std::optional(drawn.at(next++)) : std::nullopt;
            for (const ReplyEvent& event : generations[feed.slot].advance(feed, token)) replies[feed.slot].add(event);
        }
    }
    EXPECT_EQ(replies[0].answer, "Hello there!");
    EXPECT_EQ(replies[1].answer, "!");
    EXPECT_EQ(replies[2].answer, "Hello");
}

TEST(Generation, EndingEarlyGivesWhatWasHeldBack) {
    Speaker speaker;
    Generation generation = speaker.start(byte_tokens("abc"), {.stop = {"Hello?"}});
    EXPECT_TRUE(generation.step().empty());
    EXPECT_EQ(generation.end(Finish::stop).at(0).text, "Hello");
    EXPECT_EQ(generation.finish(), Finish::stop);
}

TEST(Language, SamplesAsTheCheckpointSaysAndNeverBeyondTheTokenizer) {
    const ScriptedModel model;
    model.folder.write("generation_config.json", R"({"do_sample": true, "temperature": 0.5, "top_k": 7})");
    const Sampling sampling = Language(*Checkpoint::open(model.path())).default_sampling();
    EXPECT_EQ(sampling.temperature, 0.5F);
    EXPECT_EQ(sampling.top_k, 7);
    EXPECT_EQ(sampling.top_p, 1);
    EXPECT_EQ(sampling.vocabulary, ScriptedModel::first_piece + 2);
}

}  // namespace
}  // namespace kerf
