// The scheduler under load. Requests arrive and leave from its own thread, between its steps, so a seed repeats
// exactly.
#include <future>
#include <random>

#include "tests/models/logits.h"
#include "tests/models/tensors.h"
#include "tests/runtime/conversation/chat_model.h"

namespace kerf::test {
namespace {

using Tokens = std::vector<int>;

constexpr int kContext = 5 * kPageTokens, kDrawable = 900;

struct Order {
    Tokens prompt;
    Turns turns;
    GenerationOptions options;
    std::string salt;

    Request request() const { return {.prompt = prompt, .options = options, .cache_salt = salt, .turns = turns}; }
};

struct Served {
    Order order;
    std::optional<Stream> stream;  // until it has ended or been cancelled
    std::vector<TokenLogprobs> heard;
    GenerationStats stats;
    bool finished = false;
};

class RandomTraffic {
public:
    RandomTraffic(Engine& engine, unsigned seed, size_t requests)
        : engine_(engine), random_(seed), requests_(requests) {
        {
            const Scheduler::Pause paused = engine.pause();
            arrive();
        }
        done_.get_future().wait();
        engine.pause();  // the last call of `tick` has returned
    }

    std::deque<Served> served;

private:
    int below(size_t bound) { return static_cast<int>(random_() % bound); }

    void tick(Served& own) {
        try {
            Progress progress = own.stream->poll().value();
            own.heard.insert(own.heard.end(), progress.logprobs.begin(), progress.logprobs.end());
            own.stats = progress.stats;
            own.finished = progress.finish != Finish::not_yet;
            if (own.finished) own.stream.reset();
        } catch (const Error& error) {
            ADD_FAILURE() << error.what();
            own.stream.reset();
        }
        if (below(120) == 0) served[served.size() - 1 - below(std::min<size_t>(served.size(), 5))].stream.reset();
        const auto open = std::ranges::count_if(served, [](const Served& other) { return other.stream.has_value(); });
        if (served.size() < requests_ && (open == 0 || (open < 6 && below(6) == 0)))
            arrive();
        else if (open == 0)
            done_.set_value();
    }

    void arrive() {
        Served& added = served.emplace_back(Served{next_order()});
        Request request = added.order.request();
        request.on_progress = [this, &added] {
            if (added.stream) tick(added);
        };
        added.stream.emplace(engine_.submit(std::move(request)));
    }

    // A new chat, or a recent one: again as it was, with its reply, with another in its place, or cut anywhere.
    Order next_order() {
        Order order{.salt = below(5) ? "" : "other"};
        const int kind = served.empty() ? 0 : below(7);
        if (kind > 0) {
            const Served& earlier = served[served.size() - 1 - below(std::min<size_t>(served.size(), 6))];
            order.prompt = earlier.order.prompt;
            order.turns = earlier.order.turns;
            if (kind == 2 || kind == 3)
                for (const TokenLogprobs& token : earlier.heard) order.prompt.push_back(token.drawn.token);
        }
        if (kind == 6 || order.prompt.size() > kContext - 90) {
            order.prompt.resize(below(std::min<size_t>(order.prompt.size(), kContext - 90)));
            order.turns = {};
        }
        if (kind != 1 || order.turns.last == 0) add_message(order);

        order.options = {.sampling = {.vocabulary = kDrawable, .seed = random_()},
                         .max_tokens = below(2) ? 1 + below(20) : 100 + below(100),
                         .top_logprobs = 0};
        Sampling& sampling = order.options.sampling;
        if (below(2)) sampling.temperature = 1;
        if (below(2)) sampling.frequency_penalty = 2;
        if (below(2)) sampling.repeat_penalty = 3;
        if (below(2)) sampling.repeat_window = 20;
        return order;
    }

    void add_message(Order& order) {
        const auto append = [&](int count) {
            for (int i = 0; i < count; ++i) order.prompt.push_back(below(kDrawable));
            return static_cast<int>(order.prompt.size());
        };
        Turns& turns = order.turns;
        const int before = append(0);
        turns.last = turns.ends.emplace_back(append(1 + below(80)));
        if (turns.after_last_user == 0 || below(2)) {
            turns.before_last_user = before;
            turns.after_last_user = turns.last;
        }
        append(3);
    }

    Engine& engine_;
    std::mt19937 random_;
    const size_t requests_;
    std::promise<void> done_;
};

class Scheduling : public ::testing::TestWithParam<const char*> {
protected:
    static bool is_precise() { return std::string_view(GetParam()) != "qwen3_windowed"; }
};

INSTANTIATE_TEST_SUITE_P(EveryKindOfState, Scheduling,
                         ::testing::Values("llama", "qwen3_next", "qwen3_windowed", "qwen4_exp"),
                         [](const auto& test) { return test.param; });

// The scalar backend differs between batches only in the order of its f32 sums, but has no window rings. On the tuned
// one, rounding may turn a near-tie, and two replies then part. --gtest_repeat=N --gtest_shuffle tries further seeds.
void expect_what_cold_runs_get(const ChatModel& model, bool precise, const DraftOptions& drafts) {
    Talker cold(model.path(), {.context = kContext, .precise = precise, .chunk = 80}, 0);
    const unsigned first_seed = GTEST_FLAG_GET(shuffle) ? ::testing::UnitTest::GetInstance()->random_seed() : 0;
    int reused = 0, preemptions = 0, cancelled = 0, parted = 0, drafted = 0, accepted = 0;
    for (const auto& [spare_slots, snapshots, pages] : {std::tuple{0, 2, 5}, {2, 20, 7}, {1, 4, 24}}) {
        const unsigned seed = first_seed + pages;
        SCOPED_TRACE(text("seed {}", seed));
        Talker warm(model.path(),
                    {.context = kContext,
                     .parallel = 3,
                     .precise = precise,
                     .chunk = 80,
                     .cache_tokens = pages * kPageTokens,
                     .draft = drafts},
                    snapshots * cold.engine.state_bytes(0), spare_slots);
        const RandomTraffic traffic(warm.engine, seed, 33);
        for (const Served& served : traffic.served) {
            cold.forget();
            const std::vector<TokenLogprobs> alone = cold.engine.submit(served.order.request()).drain().logprobs;
            ASSERT_TRUE(served.finished ? served.heard.size() == alone.size() : served.heard.size() < alone.size());
            for (size_t at = 0; at < served.heard.size(); ++at) {
                const TokenLogprobs::Entry &got = served.heard[at].drawn, &wanted = alone[at].drawn;
                if (got.token != wanted.token) {
                    ++parted;
                    break;
                }
                ASSERT_NEAR(got.logprob, wanted.logprob, precise ? kPreciseTolerance : kTunedTolerance)
                    << "token " << at;
            }
            reused += served.stats.reused;
            preemptions += served.stats.preemptions;
            cancelled += !served.finished;
            drafted += served.stats.drafted;
            accepted += served.stats.accepted;
        }
        // Nothing stays held: a prompt that needs a whole context is still served.
        EXPECT_EQ(std::ssize(next_logits(warm.engine, Tokens(kContext, 1))), warm.engine.vocabulary());
    }
    EXPECT_LE(parted, precise ? 0 : 3);
    if (first_seed != 0) return;
    EXPECT_GT(reused, 4 * kContext);
    EXPECT_GT(preemptions, 0);
    EXPECT_GT(cancelled, 0);
    EXPECT_TRUE(!drafts.any() || (accepted > 0 && accepted < drafted)) << accepted << " of " << drafted;
}

TEST_P(Scheduling, RandomTrafficInAShortPoolGetsWhatColdRunsGet) {
    expect_what_cold_runs_get(ChatModel(GetParam()), is_precise(), {});
}

// The model drafts for itself. A drafter knows no penalties, so they make it wrong.
TEST_P(Scheduling, SoDoesItWithDraftsByAModel) {
    const ChatModel model(GetParam());
    const std::unique_ptr<Model> drafter = describe(model.path());
    expect_what_cold_runs_get(model, is_precise(), {.model = drafter.get(), .tokens = 3});
}

// The head's guesses need pages beyond those of the drafts.
TEST(Scheduler, RandomTrafficWithAnMtpHeadGetsWhatColdRunsGet) {
    expect_what_cold_runs_get(ChatModel("qwen3_next"), true, {.head = true, .tokens = 3});
}

TEST_P(Scheduling, TheYoungestGivesWayWhenThePoolRunsShortAndIsResumed) {
    Talker talker(ChatModel(GetParam()).path(), {.context = kContext, .parallel = 2, .cache_tokens = kContext});
    std::vector<Stream> streams;
    {
        const Scheduler::Pause paused = talker.engine.pause();
        for (const int token : {1, 2}) streams.push_back(talker.engine.submit({.prompt = Tokens(10, token)}));
    }
    const ReplyOutcome older = streams[0].drain(), younger = streams[1].drain();
    EXPECT_EQ(older.stats.preemptions, 0);
    EXPECT_EQ(younger.stats.preemptions, 1);
    for (const ReplyOutcome& outcome : {older, younger}) {
        EXPECT_EQ(outcome.finish, Finish::context);
        EXPECT_EQ(outcome.stats.generated, kContext - 10);
    }
}

TEST(Scheduler, PromptsShareAStepEquallyAndAShortOneLeavesItsRestToTheOthers) {
    EXPECT_EQ(share_tokens({100, 3, 100}, 63), (std::vector{30, 3, 30}));
    EXPECT_EQ(share_tokens({5, 3}, 63), (std::vector{5, 3}));
}

TEST(Scheduler, AReplyGetsItsTokensWhileAnothersImageIsInTheTower) {
    Talker talker(ChatModel("qwen3_5_vision").path(), {.parallel = 2, .chunk = 32});
    const Prompt image = talker.prompts.raw("<|image_pad|>", std::vector{image_named("wide.png")}).prompt;
    ASSERT_EQ(image.tokens.size(), 32);

    // The image comes with the reply's first token. Its progress is told at its start, and after its first cells.
    std::optional<Stream> looking;
    int tokens = 0, heard_of_image = 0;
    std::promise<int> tokens_meanwhile;
    const auto on_image = [&] {
        if (++heard_of_image == 2) tokens_meanwhile.set_value(tokens);
    };
    const auto on_token = [&, calls = 0]() mutable {
        if (++calls == 2) looking.emplace(talker.engine.submit({.prompt = image, .on_progress = on_image}));
        tokens += calls > 2;
    };
    const Stream replying =
        talker.engine.submit({.prompt = Tokens{1, 2}, .options = {.top_logprobs = 0}, .on_progress = on_token});
    // Beside a reply the image gets 4 tokens a step, so its pass has 8 slices, or 7 as they are rounded to whole ops.
    const int seen = tokens_meanwhile.get_future().get();
    talker.engine.stop();
    EXPECT_GE(seen, 7);
    EXPECT_LE(seen, 8);
}

TEST(Scheduler, ARequestThatIsSetAsideSeesItsImageAgain) {
    constexpr int kShort = 3 * kPageTokens;
    Talker talker(
        ChatModel("qwen3_5_vision").path(),
        {.context = kShort, .parallel = 2, .precise = true, .chunk = 32, .cache_tokens = kShort + kPageTokens});
    const auto submit = [&](const std::string& words) {
        const Sampling sampling{.temperature = 1, .frequency_penalty = 2, .vocabulary = kDrawable, .seed = 5};
        return talker.engine.submit(
            {.prompt = talker.prompts.raw(words + "<|image_pad|>?", std::vector{image_named("wide.png")}).prompt,
             .options = {.sampling = sampling, .top_logprobs = 0}});
    };
    std::vector<Stream> streams;
    {
        const Scheduler::Pause paused = talker.engine.pause();
        for (const char* words : {"One", "Two"}) streams.push_back(submit(words));
    }
    streams[0].drain();
    const ReplyOutcome resumed = streams[1].drain();
    ASSERT_GT(resumed.stats.preemptions, 0);
    talker.forget();
    const std::vector<TokenLogprobs> alone = submit("Two").drain().logprobs;
    ASSERT_EQ(resumed.logprobs.size(), alone.size());
    for (size_t at = 0; at < alone.size(); ++at) {
        ASSERT_EQ(resumed.logprobs[at].drawn.token, alone[at].drawn.token) << "token " << at;
        ASSERT_NEAR(resumed.logprobs[at].drawn.logprob, alone[at].drawn.logprob, kPreciseTolerance) << "token " << at;
    }
}

TEST(Scheduler, AnImportThatNeedsTheWholePoolGetsItsTurnAmongRequestsThatOverlap) {
    Talker talker(ChatModel("llama").path(), {.context = kContext, .parallel = 2, .cache_tokens = kContext});
    Engine& engine = talker.engine;
    std::vector<Stream> streams;
    {
        const Scheduler::Pause paused = engine.pause();
        for (int i = 0; i < 500; ++i)  // the first is shorter, so that no two end in the same step
            streams.push_back(engine.submit({.prompt = Tokens{i}, .options = {.max_tokens = i == 0 ? 20 : 40}}));
    }
    streams[0].drain();
    const Tokens saved(kContext, 1);
    int waiting = 0;
    engine.import_state(saved, std::vector<uint8_t>(engine.state_bytes(saved.size())),
                        [&] { waiting = engine.load().waiting; });
    ASSERT_GT(waiting, 0);
    EXPECT_EQ(streams[streams.size() - waiting].drain().finish, Finish::length);
}

TEST(Scheduler, StoppingFailsTheRunningTheWaitingAndThoseThatComeLater) {
    Talker talker(ChatModel("llama").path(), {.context = 1 << 16});
    Stream running = talker.engine.submit({.prompt = Tokens{1}}), waiting = talker.engine.submit({.prompt = Tokens{2}});
    talker.engine.stop();
    for (Stream* stream : {&running, &waiting})
        EXPECT_TRUE(fails_with(Status::cancelled, {"shutting down"}, [&] { stream->drain(); }));
    EXPECT_TRUE(fails_with(Status::cancelled, {"shutting down"}, [&] { next_logits(talker.engine, Tokens{1}); }));
}

}  // namespace
}  // namespace kerf::test
