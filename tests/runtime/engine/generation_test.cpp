#include "runtime/engine/engine.h"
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

    Stream start(std::vector<int> prompt, const GenerationOptions& options = {}) {
        return engine.submit(language, {std::move(prompt), ReplyParser::create(ReplyFormat::qwen, "", {}), options});
    }

    struct Outcome : Reply {
        Finish finish;
        GenerationStats stats;
        std::vector<std::string> pieces;
    };

    Outcome reply(const GenerationOptions& options = {}, std::vector<int> prompt = byte_tokens("abc")) {
        std::vector<std::string> pieces;
        const auto on_event = [&](const ReplyEvent& event) { return !pieces.emplace_back(event.text).empty(); };
        const ReplyOutcome outcome = start(std::move(prompt), options).drain({on_event});
        return {outcome.reply, outcome.finish, outcome.stats, pieces};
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

TEST(Generation, AThinkBudgetCutsTheReasoning) {
    const std::string expected[] = {"", "one", "one two", "one two three", "one two three"};
    for (int budget = 0; budget < 5; ++budget) {
        Speaker speaker{ScriptedModel(kThinkingScript)};
        const auto reply = speaker.reply({.think_budget = budget});
        EXPECT_EQ(reply.reasoning, expected[budget]);
        EXPECT_EQ(reply.answer, "Yes");
    }
}

TEST(Generation, TheTokensThatEndTheReasoningAreFedToTheModel) {
    Speaker speaker{ScriptedModel(kThinkingScript)};
    speaker.reply({.think_budget = 0});
    const std::string_view end = ReplyParser::create(ReplyFormat::qwen, "", {})->reasoning_end();
    std::vector<int> fed = speaker.language.tokenizer().encode(text("abc<think>{}", end));
    fed.push_back(ScriptedModel::first_piece + 3);  // "Yes"
    fed.push_back('?');
    EXPECT_EQ(speaker.reply({}, fed).stats.reused, std::ssize(fed) - 1);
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
    std::vector<Stream> streams;
    {
        const Scheduler::Pause paused = speaker.engine.pause();
        streams.push_back(speaker.start(byte_tokens("a prompt of several steps")));
        streams.push_back(speaker.start({ScriptedModel::first_piece + 1}));
        streams.push_back(speaker.start(byte_tokens("abc"), {.max_tokens = 1}));
    }
    EXPECT_EQ(streams[0].drain().reply.answer, "Hello there!");
    EXPECT_EQ(streams[1].drain().reply.answer, "!");
    EXPECT_EQ(streams[2].drain().reply.answer, "Hello");
}

TEST(Generation, OnlyAReplyThatTheModelEndedWaitsForItsCalls) {
    const std::string call = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
    Speaker speaker(ScriptedModel({call, "Done", call + " ", "<|im_end|>"}));
    const auto reply = [&](const GenerationOptions& options) {
        const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "f"}}])", "");
        Request request{byte_tokens("a"), ReplyParser::create(ReplyFormat::qwen, "", tools), options};
        const ReplyOutcome outcome = speaker.engine.submit(speaker.language, std::move(request)).drain();
        return std::pair(outcome.finish, static_cast<int>(outcome.reply.tool_calls.size()));
    };
    EXPECT_EQ(reply({}), std::pair(Finish::tool_calls, 2));
    EXPECT_EQ(reply({.one_call = true}), std::pair(Finish::tool_calls, 1));
    EXPECT_EQ(reply({.stop = {"on"}}), std::pair(Finish::stop, 1));
    EXPECT_EQ(reply({.max_tokens = 2}), std::pair(Finish::length, 1));
}

TEST(Generation, ATemperatureThatCouldOverflowALogitIsGreedy) {
    EXPECT_EQ(Speaker().reply({.sampling = {.temperature = 1e-39F}}).answer, "Hello there!");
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
