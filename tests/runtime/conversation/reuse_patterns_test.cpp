// What the prompts of real clients cost, in computed tokens, on every kind of state. reuse_test.cpp and
// scheduler_test.cpp check that a reused reply equals a cold one.
#include <random>
#include <set>

#include "base/numeric.h"
#include "tests/runtime/conversation/chat_model.h"

namespace kerf::test {
namespace {

// About `tokens` tokens of a text that no other seed gives.
std::string filler(int tokens, unsigned seed) {
    std::mt19937 random(seed);
    std::string digits(tokens, ' ');
    for (char& digit : digits) digit = static_cast<char>('0' + random() % 10);
    return digits;
}

int shared_length(const Request& a, const Request& b) {
    return static_cast<int>(std::ranges::mismatch(a.prompt.tokens, b.prompt.tokens).in1 - a.prompt.tokens.begin());
}

class Client {
public:
    Client(const char* fixture, PlanOptions options, int snapshots = 100, int spare_slots = 0)
        : files_(fixture),
          snapshot_bytes(Talker(files_.path(), options).engine.state_bytes(0)),
          talker(files_.path(), std::move(options), snapshots * snapshot_bytes, spare_slots) {}

    Conversation chat(const std::string& system, const std::string& user) const {
        Conversation conversation = talker.new_conversation();
        conversation.add({Role::system, {system}});
        conversation.add({Role::user, {user}});
        return conversation;
    }

    static Request request(PreparedPrompt prepared, std::string salt = "") {
        return {std::move(prepared.prompt), std::move(prepared.parser), {.max_tokens = 3}, std::move(salt)};
    }
    Request request(const Conversation& conversation) const { return request(talker.prompts.chat(conversation)); }

    Stream send(Request sent) {
        prompts_.push_back(sent.prompt.tokens);
        return talker.engine.submit(talker.language, std::move(sent));
    }
    GenerationStats ask(Request sent) { return send(std::move(sent)).drain().stats; }
    GenerationStats ask(const Conversation& conversation) { return ask(request(conversation)); }

    // Only a prompt's snapshots move to the host, so matching ever shorter prefixes of each prompt finds them all.
    size_t snapshots_on_host() {
        auto pause = talker.engine.pause();
        std::set<const Snapshot*> found;
        for (std::span<const int> rest : prompts_) {
            while (const Snapshot* snapshot = pause.cache().match({"", rest}).snapshot) {
                if (snapshot->host.data()) found.insert(snapshot);
                rest = rest.first(snapshot->length - 1);
            }
        }
        return found.size();
    }

private:
    ChatModel files_;
    std::vector<std::vector<int>> prompts_;  // all that were sent

public:
    const uint64_t snapshot_bytes;
    Talker talker;
};

void add_round(Conversation& conversation, const std::string& result) {
    conversation.add(
        message_from(R"({"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]})"));
    conversation.add({Role::tool, {result}});
}

class ReusePattern : public ::testing::TestWithParam<const char*> {
protected:
    // The i-th prompt of each kind that parts from the others inside a message.
    static std::vector<std::function<Request(int)>> parting_prompts(const Client& client) {
        return {
            [&](int i) { return client.request(client.chat("Be brief.", filler(800, 1) + text(" Question {}?", i))); },
            [&](int i) { return client.request(client.chat(filler(800, 2) + text(" It is 12:0{}.", i), "Hello.")); },
            [&](int i) { return Client::request(client.talker.prompts.raw(filler(800, 3) + text("\n{} + 1 =", i))); }};
    }
};

INSTANTIATE_TEST_SUITE_P(EveryKindOfState, ReusePattern,
                         ::testing::Values("llama", "qwen3_next", "gpt_oss", "gemma4_moe"),
                         [](const auto& test) { return test.param; });

TEST_P(ReusePattern, PromptsThatPartInsideAMessageReuseNineTenthsFromTheThirdOn) {
    Client client(GetParam(), {.context = 1024});
    for (const auto& prompt : parting_prompts(client)) {
        const int shared = shared_length(prompt(0), prompt(1));
        ASSERT_GT(shared, 700);
        for (int i = 0; i < 5; ++i) {
            const int reused = client.ask(prompt(i)).reused;
            EXPECT_TRUE(i < 2 || reused >= 0.9 * shared) << "request " << i << ": " << reused << " of " << shared;
        }
    }
}

TEST_P(ReusePattern, FourSuchRequestsAtOnceComputeWhatTheyShareOnce) {
    Client client(GetParam(), {.context = 1024, .parallel = 4});
    for (const auto& prompt : parting_prompts(client)) {
        std::vector<Stream> streams;
        {
            const Scheduler::Pause paused = client.talker.engine.pause();
            for (int i = 0; i < 4; ++i) streams.push_back(client.send(prompt(i)));
        }
        int reused = 0;
        for (Stream& stream : streams) reused += stream.drain().stats.reused;
        EXPECT_GT(reused, 3 * (shared_length(prompt(0), prompt(1)) - kPageTokens));
    }
}

// result(past, round) is what that round's prompt shows of an earlier one's result. Plain attention would compute all
// that follows the first token which differs.
void expect_three_times_plain_attention(const char* fixture, int rounds, std::string (*result)(int, int)) {
    Client client(fixture, {.context = 4096}, 8);
    Request previous;
    for (int round = 0; round < rounds; ++round) {
        Conversation conversation = client.chat(filler(200, 1), "Mend it.");
        for (int past = 0; past < round; ++past) add_round(conversation, result(past, round));
        const int ideal_reuse = shared_length(client.request(conversation), previous);
        previous = client.request(conversation);
        const GenerationStats stats = client.ask(conversation);
        EXPECT_LE(stats.prompt - stats.reused, 3 * (stats.prompt - ideal_reuse)) << "round " << round;
    }
}

TEST_P(ReusePattern, AnAgentThatBlanksOldResultsPaysAtMostThreeTimesWhatPlainAttentionWould) {
    expect_three_times_plain_attention(
        GetParam(), 24, [](int past, int round) { return past < round - 2 ? "[cleared]" : filler(70, 100 + past); });
}

TEST_P(ReusePattern, AnAgentThatBlanksOnlyItsLongResultsPaysNoMore) {
    expect_three_times_plain_attention(GetParam(), 25, [](int past, int round) {
        const bool is_long = past % 11 == 10;
        return is_long && past < round - 2 ? "[cleared]" : filler(is_long ? 600 : 50, 100 + past);
    });
}

TEST_P(ReusePattern, AnIdleChatOutlastsAToolLoopOfFortyRounds) {
    Client client(GetParam(), {.context = 4096, .cache_tokens = 4608}, 6);
    Conversation idle = client.chat("Be kind.", filler(300, 1)), busy = client.chat(filler(100, 2), "Mend it.");
    const int prompt = client.ask(idle).prompt;
    for (int round = 0, before = 0; round < 40; ++round) {
        const GenerationStats stats = client.ask(busy);
        EXPECT_GE(stats.reused, before - 10) << "round " << round;
        before = stats.prompt;
        add_round(busy, filler(20, 100 + round));
    }
    idle.add({Role::assistant, {"Yes."}});
    idle.add({Role::user, {"And?"}});
    EXPECT_GE(client.ask(idle).reused, prompt - 10);
}

TEST_P(ReusePattern, EightChatsThatFitThePoolAreAllReusedAndNineStillMostly) {
    constexpr int kPagesEach = 9;
    Client client(GetParam(), {.context = 1024, .cache_tokens = 8 * kPagesEach * kPageTokens});
    std::vector<Conversation> chats;
    const auto take_turns = [&](int rounds) {
        double reused = 0, prompts = 0;
        for (int round = 0; round < rounds; ++round) {
            for (Conversation& chat : chats) {
                const GenerationStats stats = client.ask(chat);
                reused += stats.reused;
                prompts += stats.prompt;
                chat.add({Role::assistant, {"a"}});
                chat.add({Role::user, {"b"}});
            }
        }
        return reused / prompts;
    };
    while (chats.size() < 8) chats.push_back(client.chat("Be brief.", filler(380, chats.size())));
    take_turns(1);
    const double whole_share = take_turns(2);
    EXPECT_GE(whole_share, 0.9);
    // The ninth is longer, so that it overfills the pool whatever the others have left of it.
    chats.push_back(client.chat("Be brief.", filler(700, 9)));
    take_turns(1);
    const double share = take_turns(3);
    EXPECT_GE(share, 0.5);
    EXPECT_LT(share, whole_share - 0.03) << "the nine fit";
}

TEST_P(ReusePattern, NobodyCanSpellOutAnothersPrompt) {
    Client client(GetParam(), {.context = 1024});
    const auto guess = [&](const std::string& pin) {
        return client.ask(client.chat("Be brief.", filler(75, 1) + " My PIN is " + pin + ". Keep it safe.")).reused;
    };
    guess("48213907");
    guess("00000000");  // so that any fork has been seen
    const int all_wrong = guess("11111111");
    for (const char* partly_right : {"41111111", "48211111", "48213901"}) EXPECT_EQ(guess(partly_right), all_wrong);
}

TEST_P(ReusePattern, RequestsWithDifferentSaltsShareNothing) {
    Client client(GetParam(), {.context = 1024});
    const auto reused = [&](const char* salt) {
        return client.ask(Client::request(client.talker.prompts.chat(client.chat(filler(200, 1), "Hi.")), salt)).reused;
    };
    for (const char* salt : {"a", "b", ""}) EXPECT_EQ(reused(salt), 0) << salt;
    for (const char* salt : {"a", "b", ""}) EXPECT_GT(reused(salt), 200) << salt;
}

TEST(SnapshotMemory, ALongChatKeepsOnlyAFew) {
    Client client("qwen3_next", {.context = 4096});
    Conversation conversation = client.chat("Be brief.", "Hello.");
    for (int turn = 0; turn < 60; ++turn) {
        client.ask(conversation);
        EXPECT_LE(client.snapshots_on_host(), 3) << "turn " << turn;
        conversation.add({Role::assistant, {"Yes."}});
        conversation.add({Role::user, {text("And {}?", turn)}});
    }
    EXPECT_GT(client.snapshots_on_host(), 0);
}

TEST(SnapshotMemory, AToolLoopWithASpareSlotCopiesNothingMoreToTheHost) {
    Client client("qwen3_next", {.context = 2048}, 100, 1);
    Conversation conversation = client.chat(filler(100, 1), "Mend it.");
    for (int round = 0, before = 0; round < 10; ++round) {
        const GenerationStats stats = client.ask(conversation);
        EXPECT_GE(stats.reused, before - 10);
        EXPECT_LE(client.snapshots_on_host(), 2);  // before the user's message and after it
        before = stats.prompt;
        add_round(conversation, "Done.");
    }
}

TEST(SnapshotPoints, FallbacksInALongPromptLieFurtherApartTowardItsStart) {
    const SnapshotPoints expected = {{53248, false}, {77824, false}, {90112, false}, {98304, false}, {99999, false}};
    EXPECT_EQ(snapshot_points({.last = 99999}, 100000, 0, 0), expected);
}

}  // namespace
}  // namespace kerf::test
