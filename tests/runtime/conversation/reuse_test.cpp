// Prefix reuse. The oracle for the numbers is an engine that starts from nothing each time.
#include <future>

#include "tests/ggml/backends.h"
#include "tests/models/logits.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/support/templates.h"

namespace kerf::test {
namespace {

constexpr const char* kSystem = "You are a careful assistant who answers in few words, and never makes anything up.";
const Json kTools = Json::parse(R"([{"name": "look", "description": "Looks."}])", "");
const Message kCall = message_from(R"({"role": "assistant", "reasoning_content": "I should look it up first.",
                                   "tool_calls": [{"function": {"name": "look", "arguments": {"at": "it"}}}]})");

std::string question(int number) { return text("Question {0}: what does a saw take out of cut number {0}?", number); }

// A warm engine, whose logits are held to a cold one's at the end of every prompt.
class Checked {
public:
    Checked(const ChatModel& model, const PlanOptions& options, std::optional<uint64_t> snapshot_memory = {},
            int spare_slots = 0)
        : warm(model.path(), options, snapshot_memory, spare_slots),
          cold_(model.path(), options, 0),
          tolerance_(options.precise ? kPreciseTolerance : kTunedTolerance) {}

    Conversation open() const {
        Conversation conversation = warm.new_conversation();
        conversation.set_request({.tools = warm.language.chat_template().takes_tools() ? kTools : Json()});
        conversation.add({Role::system, {kSystem}});
        return conversation;
    }

    // Generates a reply, which it discards.
    GenerationStats answer(const Conversation& conversation) {
        PreparedPrompt prepared = warm.prompts.chat(conversation);
        const Prompt& prompt = prepared.prompt;
        std::vector<float> logits;
        Request request{.prompt = prompt,
                        .parser = std::move(prepared.parser),
                        .options = {.max_tokens = 9},
                        .on_logits =
                            [&](int, std::span<const float> row) {
                                if (logits.empty()) logits.assign(row.begin(), row.end());
                            },
                        .first_logits = static_cast<int>(prompt.tokens.size()) - 1};
        const GenerationStats stats = warm.engine.submit(warm.language, std::move(request)).drain().stats;
        cold_.forget();
        EXPECT_LT(worst_error(logits, next_logits(cold_.engine, prompt), cold_.engine.vocabulary()), tolerance_)
            << "after " << prompt.tokens.size() << " tokens";
        return stats;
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
        if (Device card; way().starts_with("cuda")) require_card(card);
    }

    const std::string& way() const { return std::get<1>(GetParam()); }

    // The scalar backend keeps a window's keys and values in pages too.
    bool rewinds() const {
        const std::string& fixture = std::get<0>(GetParam());
        return fixture == "llama" || (way() == "precise" && !fixture.starts_with("qwen"));
    }

    Checked load(int spare_slots) const {
        const std::string& fixture = std::get<0>(GetParam());
        return {ChatModel(fixture, fixture == "gpt_oss" ? kHarmonyTemplate : kChatMlTemplate),
                {.devices = way().starts_with("cuda") ? "cuda:0"
                            : way() == "split"        ? "cpu,cpu"
                                                      : "cpu",
                 .precise = way() == "precise",
                 .cache = way().ends_with("fp8") ? CacheType::fp8 : CacheType::f16},
                {},
                spare_slots};
    }

    // A plain cache also gives the tokens that the next turn happens to begin with.
    void expect_reuse(const GenerationStats& stats, int boundary) const {
        EXPECT_GE(stats.reused, boundary);
        EXPECT_TRUE(rewinds() || stats.reused == boundary) << stats.reused << " instead of " << boundary;
    }
};

INSTANTIATE_TEST_SUITE_P(
    , Reuse,
    ::testing::Combine(::testing::Values("llama", "qwen3_next", "gpt_oss", "gemma4_moe", "gemma4_e2b", "qwen4_exp"),
                       ::testing::Values("precise", "cpu", "cpu_fp8", "split", "cuda", "cuda_fp8")),
    [](const auto& run) { return std::get<0>(run.param) + "_" + std::get<1>(run.param); });

TEST_P(Reuse, ATurnARetryAnEditAndANewChatGoOnFromTheLastSharedBoundary) {
    for (const int spare_slots : {0, 2}) {
        SCOPED_TRACE(text("{} spare slots", spare_slots));
        Checked model = load(spare_slots);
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

        // A short reply is computed again, since that is quicker than a snapshot after it.
        before_last.add({Role::user, {"No, something else."}});
        expect_reuse(model.answer(before_last), model.turns_length(before_last, rewinds() ? 1 : 2));

        Conversation fresh = model.open();
        const int opening = model.turns_length(fresh);
        expect_reuse(model.ask(fresh, "Hello."), opening);

        expect_reuse(model.answer(conversation), boundary);  // none of that has harmed the first chat
    }
}

uint64_t memory_for_snapshots(const ChatModel& model, int count) {
    return count * Talker(model.path()).engine.state_bytes(0);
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

TEST(Snapshots, AnEditAfterALongReplyGoesOnFromItsEnd) {
    Checked model(ChatModel("qwen3_next"), {.precise = true});
    Conversation conversation = model.open();
    conversation.add({Role::user, {question(1)}});
    conversation.add({Role::assistant, {std::string(300, '7')}});
    Conversation edited = conversation;
    model.ask(conversation, question(2));
    edited.add({Role::user, {"No, something else."}});
    EXPECT_EQ(model.answer(edited).reused, model.turns_length(edited, 1));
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
    EXPECT_EQ(Talker(hybrid.path(), {}, 100).engine.warnings().size(), 1);
    EXPECT_TRUE(Talker(hybrid.path()).engine.warnings().empty());
}

TEST(Snapshots, ACancelledPromptLosesNothingThatWasThereBefore) {
    for (const char* fixture : {"llama", "qwen3_next"}) {
        Checked model(ChatModel(fixture), {.precise = true});
        Conversation conversation = model.open();
        conversation.add({Role::user, {question(1)}});
        const int asked = model.turns_length(conversation);
        model.answer(conversation);
        conversation.add({Role::assistant, {"A kerf."}});
        conversation.add({Role::user, {question(2)}});
        PreparedPrompt prepared = model.warm.prompts.chat(conversation);
        const Prompt& prompt = prepared.prompt;

        // It leaves as soon as it has been admitted.
        std::optional<Stream> stream;
        std::promise<void> left;
        const auto leave = [&] {
            stream.reset();
            left.set_value();
        };
        {
            const Scheduler::Pause paused = model.warm.engine.pause();
            stream.emplace(model.warm.engine.submit(
                model.warm.language, {.prompt = prompt, .parser = std::move(prepared.parser), .on_progress = leave}));
        }
        left.get_future().wait();
        const GenerationStats stats = model.answer(conversation);
        EXPECT_GE(stats.reused, asked);
        EXPECT_LT(stats.reused, model.turns_length(conversation));
    }
}

// Its output for the published templates is the table in docs/conversations.md.
TEST(Snapshots, ThePublishedTemplatesComputeOnlyTheLastTwoMessages) {
    for (const auto& [fixture, chat_template] :
         {std::pair{"qwen3_5_text", qwen_templates().back()}, {"gpt_oss", gpt_oss_templates().back()}}) {
        const std::string& name = chat_template.name;
        Checked model(ChatModel(fixture, chat_template.source), {.context = 4096});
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
