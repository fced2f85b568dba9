// Prefix reuse. The oracle for the numbers is an engine that starts from nothing each time.
#include <random>

#include "base/os/files.h"
#include "tests/models/logits.h"
#include "tests/runtime/conversation/chat_model.h"

namespace kerf::test {
namespace {

using Tokens = std::vector<int>;

constexpr const char* kSystem = "You are a careful assistant who answers in few words, and never makes anything up.";
const Json kTools = Json::parse(R"([{"name": "look", "description": "Looks."}])", "");
const Message kCall = message_from(R"({"role": "assistant", "reasoning_content": "I should look it up first.",
                                   "tool_calls": [{"function": {"name": "look", "arguments": {"at": "it"}}}]})");

std::string question(int number) { return text("Question {0}: what does a saw take out of cut number {0}?", number); }

// A warm engine, whose logits are held to a cold one's at the end of every prompt.
class Checked {
public:
    Checked(const ChatModel& model, const PlanOptions& options, std::optional<uint64_t> snapshot_memory = {})
        : warm(model.path(), options, snapshot_memory),
          cold_(model.path(), options, 0),
          tolerance_(options.precise ? kPreciseTolerance : kTunedTolerance) {}

    Conversation open() const {
        Conversation conversation = warm.new_conversation();
        conversation.set_request({.tools = warm.language.chat_template().takes_tools() ? kTools : Json()});
        conversation.add({Role::system, {kSystem}});
        return conversation;
    }

    void expect_cold_logits(std::span<const int> tokens, std::span<const float> logits) {
        cold_.engine.clear(0);
        EXPECT_LT(worst_error(logits, next_logits(cold_.engine, tokens), cold_.engine.vocabulary()), tolerance_)
            << "after " << tokens.size() << " tokens";
    }

    // Generates a reply, which it discards.
    GenerationStats answer(const Conversation& conversation, int slot = 0) {
        auto [prompt, parser] = warm.prompts.chat(conversation);
        Generation generation(warm.engine, slot, warm.language, prompt, std::move(parser), {.max_tokens = 9});
        while (generation.prompt_left()) generation.step();
        expect_cold_logits(prompt.tokens, warm.engine.logits());
        return generation.run({}).stats;
    }

    GenerationStats ask(Conversation& conversation, const std::string& message) {
        conversation.add({Role::user, {message}});
        const GenerationStats stats = answer(conversation);
        conversation.add({.role = Role::assistant, .parts = {"A kerf."}, .reasoning = "Hm."});
        return stats;
    }

    // The tokens of the whole turns in a conversation's prompt, less the last few.
    int turns_length(const Conversation& conversation, int less = 0) const {
        const std::string prompt = warm.language.chat_template().render(conversation.request());
        const std::string_view marker = prompt.find("<|end|>") != prompt.npos ? "<|end|>" : "<|im_end|>";
        size_t end = prompt.size();
        for (int turn = 0; turn <= less; ++turn) end = prompt.rfind(marker, end - 1);
        end += marker.size();
        return static_cast<int>(warm.language.tokenizer().encode(prompt.substr(0, end)).size());
    }

    Talker warm;

private:
    Talker cold_;
    double tolerance_;
};

// A fixture, and a way to run it.
class Reuse : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
protected:
    void SetUp() override {
        const std::vector<Device> cards = way().starts_with("cuda") ? cuda_devices() : std::vector<Device>();
        if (way().starts_with("cuda") && (cards.empty() || !cards[0].unusable.empty())) GTEST_SKIP() << "no NVIDIA GPU";
    }

    const std::string& way() const { return std::get<1>(GetParam()); }
    bool rewinds() const { return std::get<0>(GetParam()) == "llama"; }

    Checked load(int slots = 1, int context = 0) const {
        const std::string& fixture = std::get<0>(GetParam());
        return {ChatModel(fixture, fixture == "gpt_oss" ? kHarmonyTemplate : kChatMlTemplate),
                {.devices = way().starts_with("cuda") ? "cuda:0"
                            : way() == "split"        ? "cpu,cpu"
                                                      : "cpu",
                 .context = context,
                 .parallel = slots,
                 .precise = way() == "precise",
                 .cache = way().ends_with("fp8") ? CacheType::fp8 : CacheType::f16}};
    }

    // A plain cache also gives the tokens that the next turn happens to begin with.
    void expect_reuse(const GenerationStats& stats, int boundary) const {
        EXPECT_GE(stats.reused, boundary);
        EXPECT_TRUE(rewinds() || stats.reused == boundary) << stats.reused << " instead of " << boundary;
    }
};

INSTANTIATE_TEST_SUITE_P(, Reuse,
                         ::testing::Combine(::testing::Values("llama", "qwen3_next", "gpt_oss", "gemma4_moe"),
                                            ::testing::Values("precise", "cpu", "cpu_fp8", "split", "cuda",
                                                              "cuda_fp8")),
                         [](const auto& run) { return std::get<0>(run.param) + "_" + std::get<1>(run.param); });

TEST_P(Reuse, ATurnARetryAnEditAndANewChatGoOnFromTheLastSharedBoundary) {
    Checked model = load();
    Conversation conversation = model.open(), before_last = conversation;
    int boundary = 0;
    for (int turn = 0; turn < 4; ++turn) {
        before_last = conversation;
        expect_reuse(model.ask(conversation, question(turn)), boundary);
        Conversation asked = conversation;
        asked.drop_reply();
        boundary = model.turns_length(asked);
    }
    conversation.drop_reply();
    expect_reuse(model.answer(conversation), boundary);

    before_last.add({Role::user, {"No, something else."}});
    expect_reuse(model.answer(before_last), model.turns_length(before_last, 1));

    Conversation fresh = model.open();
    const int opening = model.turns_length(fresh);
    expect_reuse(model.ask(fresh, "Hello."), opening);

    expect_reuse(model.answer(conversation), boundary);  // none of that has harmed the first chat
}

TEST_P(Reuse, AnotherSlotSharesThePrefixAndDisturbsNothing) {
    Checked model = load(2);
    Conversation first = model.open(), second = first;
    const int opening = model.turns_length(first);
    first.add({Role::user, {question(1)}});
    second.add({Role::user, {"Hello."}});
    model.answer(first, 0);
    expect_reuse(model.answer(second, 1), opening);

    Engine& engine = model.warm.engine;
    Tokens longer(engine.tokens(0).begin(), engine.tokens(0).end());
    longer.push_back(7);
    EXPECT_EQ(engine.reuse_prefix(1, longer), std::ssize(longer) - 1);  // from the live slot
    const Tokens mine = {7}, yours = {8};
    const Engine::Feed feeds[] = {{0, mine, 1}, {1, yours, 1}};
    engine.step(feeds);
    const std::vector<float> logits = engine.logits();
    model.expect_cold_logits(engine.tokens(0), std::span(logits).first(engine.vocabulary()));
    model.expect_cold_logits(engine.tokens(1), std::span(logits).last(engine.vocabulary()));
}

// With three pages a slot, snapshots and slots compete for the pool all the time.
TEST(SharedPages, RandomBranchesInAFullPoolMatchColdRuns) {
    constexpr int kContext = 3 * kPageTokens;
    for (const char* fixture : {"llama", "gpt_oss", "qwen3_next"}) {
        for (const int slots : {1, 3}) {
            SCOPED_TRACE(text("{} in {} slots", fixture, slots));
            Checked model(ChatModel(fixture), {.context = kContext, .parallel = slots, .precise = true});
            Engine& engine = model.warm.engine;
            std::mt19937 random(slots);
            std::vector<Tokens> seen = {{}};
            int reused = 0;
            for (int round = 0; round < 40; ++round) {
                const int slot = static_cast<int>(random() % slots);
                Tokens prompt = seen[seen.size() - 1 - random() % std::min<size_t>(seen.size(), 4)];
                if (prompt.size() == kContext || random() % 5 == 0) prompt.resize(prompt.size() / 2);
                for (size_t more = 1 + random() % 50; more > 0 && prompt.size() < kContext; --more)
                    prompt.push_back(static_cast<int>(random() % 900));
                const int held = engine.reuse_prefix(slot, prompt);
                const Engine::Feed feed{slot, std::span(prompt).subspan(held), 1};
                engine.step({&feed, 1});
                model.expect_cold_logits(prompt, engine.logits());
                engine.remember(slot, static_cast<int>(prompt.size()));
                seen.push_back(prompt);
                reused += held;
            }
            EXPECT_GT(reused, kContext);
        }
    }
}

uint64_t memory_for_snapshots(const ChatModel& model, int count) {
    return count * (Talker(model.path()).engine.state_bytes(0) + 4096);  // with room for their tokens
}

TEST(Snapshots, TheOneAfterTheUsersMessageOutlastsALongToolLoop) {
    const ChatModel hybrid("qwen3_next");
    Checked model(hybrid, {.context = 2048, .precise = true}, memory_for_snapshots(hybrid, 4));
    Conversation conversation = model.open();
    conversation.add({Role::user, {question(1)}});
    const int asked = model.turns_length(conversation);
    model.answer(conversation);
    for (int round = 0; round < 7; ++round) {
        const int before = model.turns_length(conversation);
        conversation.add(kCall);
        conversation.add({Role::tool, {text("{}", round)}});
        EXPECT_EQ(model.answer(conversation).reused, before);
    }
    conversation.add({Role::assistant, {"It is there."}});
    EXPECT_EQ(model.ask(conversation, question(2)).reused, asked);
}

TEST(Snapshots, TheOldestGoWhenTheMemoryIsFullAndNoneAreTakenWithoutAny) {
    const ChatModel hybrid("qwen3_next");
    for (const int count : {0, 2, 8}) {
        Checked model(hybrid, {.precise = true}, memory_for_snapshots(hybrid, count));
        std::vector<Conversation> chats(3, model.warm.new_conversation());
        for (int i = 0; i < 3; ++i) model.ask(chats[i], question(i));
        EXPECT_EQ(model.ask(chats[2], "And?").reused > 0, count > 0);
        EXPECT_EQ(model.ask(chats[0], "And?").reused > 0, count > 2);
    }
    EXPECT_NE(Talker(hybrid.path(), {}, 100).engine.snapshot_warning(), "");
    EXPECT_EQ(Talker(hybrid.path()).engine.snapshot_warning(), "");
}

TEST(Snapshots, ACancelledPromptLosesOnlyWhatFollowsTheLastOne) {
    for (const char* fixture : {"llama", "qwen3_next"}) {
        Checked model(ChatModel(fixture), {.precise = true});
        Conversation conversation = model.open();
        model.ask(conversation, question(1));
        conversation.add({Role::user, {question(2)}});
        auto [prompt, parser] = model.warm.prompts.chat(conversation);
        Generation generation(model.warm.engine, 0, model.warm.language, prompt, std::move(parser), {});
        const std::atomic<bool> cancel = true;
        EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] { generation.step(&cancel); }));
        EXPECT_EQ(model.answer(conversation).reused, generation.stats().reused);
        EXPECT_GT(generation.stats().reused, 0);
    }
}

// Its output is the table in docs/conversations.md.
TEST(Snapshots, ThePublishedTemplatesComputeOnlyTheLastTwoMessages) {
    for (const auto& [fixture, name] : {std::pair{"qwen3_5_text", "qwen3.6"}, {"gpt_oss", "gpt-oss"}}) {
        const auto source = reference_file(text("templates/{}.jinja", name));
        if (!source) GTEST_SKIP() << "the published templates are not here";
        Checked model(ChatModel(fixture, read_text_file(*source)), {.context = 4096});
        Conversation conversation = model.open();
        int boundary = 0;
        for (int turn = 1; turn <= 5; ++turn) {
            const GenerationStats stats = model.ask(conversation, question(turn));
            EXPECT_EQ(stats.reused, boundary);
            std::cout << text("{} turn {}: computed {} of {}\n", name, turn, stats.prompt - stats.reused, stats.prompt);
            Conversation asked = conversation;
            asked.drop_reply();
            boundary = model.turns_length(asked);
        }
    }
}

}  // namespace
}  // namespace kerf::test
