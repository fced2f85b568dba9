// Drafts change the speed of a reply and nothing else. The oracle is plain decoding on the scalar backend.
//
// Random models reject nearly every draft, so replies here may use only a few tokens: any drafter is then right by
// chance, about half of the time.
#include <algorithm>
#include <fstream>

#include "runtime/constraints/constraint.h"
#include "runtime/loaded_model.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/models/synthetic.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"

namespace kerf::test {

KERF_INSTANTIATE_BACKENDS(EveryBackend, true);
KERF_INSTANTIATE_BACKENDS(TunedBackend, false);

namespace {

constexpr int kChoices = 3, kReply = 60;
constexpr Sampling kGreedy{.frequency_penalty = 0.3F, .vocabulary = kChoices};
constexpr Sampling kPenalized{.temperature = 1.5F,
                              .presence_penalty = 0.2F,
                              .frequency_penalty = 0.2F,
                              .repeat_penalty = 1.5F,
                              .vocabulary = kChoices,
                              .seed = 3,
                              .repeat_window = 2};

struct Spoken {
    std::vector<int> tokens;
    std::vector<float> logprobs;  // [tokens, kChoices]
    GenerationStats stats;

    explicit Spoken(const ReplyOutcome& outcome) : stats(outcome.stats) {
        for (const TokenLogprobs& token : outcome.logprobs) {
            tokens.push_back(token.drawn.token);
            std::vector<TokenLogprobs::Entry> top = token.top;
            std::ranges::sort(top, {}, &TokenLogprobs::Entry::token);
            for (const TokenLogprobs::Entry& entry : top) logprobs.push_back(entry.logprob);
        }
    }
};

std::vector<int> prompt_of(int length, int seed) {
    std::vector<int> tokens(length);
    for (int i = 0; i < length; ++i) tokens[i] = static_cast<int>(mix_bits(1000 * seed + i) % kChoices);
    return tokens;
}

// Requests that arrive together, with prompts of 30, 50, ... tokens. The replies cross a page's end.
std::vector<Spoken> speak(Engine& engine, const std::vector<Sampling>& samplings) {
    std::vector<Stream> streams;
    {
        const Scheduler::Pause paused = engine.pause();
        for (int i = 0; i < std::ssize(samplings); ++i)
            streams.push_back(
                engine.submit({.prompt = prompt_of(30 + 20 * i, i),
                               .options = {.sampling = samplings[i], .max_tokens = kReply, .top_logprobs = kChoices}}));
    }
    std::vector<Spoken> replies;
    replies.reserve(streams.size());
    for (Stream& stream : streams) replies.emplace_back(stream.drain());
    return replies;
}

Plan plan_of(const Model& model, Partition partition, const DraftOptions& drafts, int pages = 6) {
    partition.draft_head = drafts.head;
    const SplitModel split = model.split(partition);
    const int most = drafts.in_a_step(2);
    const Capacity capacity{
        .tokens = 64, .outputs = 2 + most, .slots = 2, .context = 128, .pages = pages, .drafts = most};
    Plan plan{compile_split(split.split, capacity, compile).program, split.logits, split.sampled, 2};
    plan.drafting = {
        .tokens = drafts.tokens, .lookup = drafts.lookup, .guesses = split.guesses, .block = model.info().draft_block};
    if (drafts.model) plan.drafting.model = compile_drafter(*drafts.model, partition.devices[0], capacity, compile);
    return plan;
}

Partition whole(const Model& model, const Device& device) { return tensor_split(model, device, {1}); }

void expect_mixed_luck(const GenerationStats& stats) {
    EXPECT_GT(stats.accepted, 0);
    EXPECT_LT(stats.accepted, stats.drafted);
    EXPECT_EQ(stats.generated, 1 + stats.rounds + stats.accepted);
}

void expect_the_same_bits(const Model& model, const Partition& partition, const DraftOptions& drafts, int pages = 6) {
    Engine plain(plan_of(model, partition, {}), {}), drafting(plan_of(model, partition, drafts, pages), {});
    const std::vector<Spoken> expected = speak(plain, {kPenalized, kGreedy});
    const std::vector<Spoken> got = speak(drafting, {kPenalized, kGreedy});
    for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_EQ(got[i].tokens, expected[i].tokens) << "reply " << i;
        EXPECT_TRUE(got[i].logprobs == expected[i].logprobs) << "reply " << i;
    }
    expect_mixed_luck(got[0].stats);
}

TEST(Drafts, LookupGivesTheBitsOfPlainDecodingWithEveryKindOfState) {
    for (const char* name :
         {"llama", "qwen3_windowed", "qwen3_next", "gpt_oss", "gemma4_moe", "gemma4_e2b", "qwen4_moe"}) {
        const std::unique_ptr<Model> model = Fixture(name).describe();
        for (const int tokens : {1, 3, 7}) {
            SCOPED_TRACE(testing::Message() << name << " with " << tokens);
            expect_the_same_bits(*model, whole(*model, scalar_device(1)), {.lookup = true, .tokens = tokens});
        }
    }
}

TEST(Drafts, SoDoTheHeadAndASmallerModel) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5").describe();
    const std::unique_ptr<Model> rewindable = Fixture("llama").describe(), recurrent = Fixture("qwen3_next").describe();
    for (DraftOptions drafts : {DraftOptions{.head = true}, {.model = rewindable.get()}, {.model = recurrent.get()}}) {
        for (const int tokens : {1, 3, 7}) {
            SCOPED_TRACE(testing::Message() << "head " << drafts.head << " with " << tokens);
            drafts.tokens = tokens;
            expect_the_same_bits(*model, whole(*model, scalar_device(1)), drafts);
        }
    }
}

// At this temperature the noise alone decides a draw, so a drafter is right just if it has the model's noise.
TEST_P(EveryBackend, DraftersDrawWithTheModelsNoise) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5").describe(), small = Fixture("llama").describe();
    for (const DraftOptions& drafts : {DraftOptions{.head = true, .tokens = 3}, {.model = small.get(), .tokens = 3}}) {
        Engine engine(plan_of(*model, whole(*model, device()), drafts), {});
        const GenerationStats stats = speak(engine, {{.temperature = 1e4F, .vocabulary = 100, .seed = 1}})[0].stats;
        EXPECT_GE(stats.accepted, kReply / 2) << "head " << drafts.head;
        EXPECT_GE(stats.accepted, stats.drafted - 3) << "head " << drafts.head;
    }
}

// As by default: the head and lookup, and a number of drafts that follows their acceptance. The draws are mostly noise,
// so the head earns more drafts than lookup.
TEST_P(TunedBackend, TheDefaultDraftsGiveThePlainText) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5").describe();
    const Sampling hot{.temperature = 30, .vocabulary = kChoices, .seed = 2};
    const auto reply = [&](const DraftOptions& drafts) {
        Plan plan = plan_of(*model, whole(*model, device()), drafts);
        plan.drafting.step_cost =
            make_plan(*model, {.devices = "cpu", .threads = 1, .draft = drafts}).drafting.step_cost;
        Engine engine(std::move(plan), {});
        return speak(engine, {hot})[0];
    };
    const Spoken drafted = reply({.lookup = true, .head = true});
    EXPECT_EQ(drafted.tokens, reply({}).tokens);
    EXPECT_GT(drafted.stats.accepted, drafted.stats.rounds);
}

TEST(Drafts, SoDoesAHeadOverSeveralStreamsInEverySplit) {
    const std::unique_ptr<Model> model = Fixture("qwen4_exp").describe();
    const Device device = scalar_device(1);
    const Partition in_ram{
        .devices = {device, device}, .stages = {{{0}, {1}, 3}}, .expert_layers = 2, .expert_device = 1};
    for (const Partition& partition :
         {tensor_split(*model, device, {1, 1, 1}), two_stages(*model, device, device), in_ram})
        expect_the_same_bits(*model, partition, {.head = true, .tokens = 5});
}

// A DFlash2 drafter for a fixture of two layers.
void write_block_drafter(const std::filesystem::path& folder, int vocabulary) {
    Fixture drafter("../drafters/dflash2");
    Json settings = drafter.config["dflash_config"];
    settings.set("target_layer_ids", Json::Array{0, 1});
    drafter.config.set("dflash_config", settings);
    drafter.config.set("num_target_layers", 2);
    drafter.config.set("vocab_size", vocabulary);
    for (auto& [name, tensor] : drafter.tensors) {
        if (!name.ends_with("_codebook")) continue;
        tensor.shape[0] = vocabulary;
        tensor.values.resize(vocabulary * tensor.shape[1]);
    }
    drafter.files().write(folder);
}

std::unique_ptr<Model> model_with_blocks(const char* fixture = "qwen3_5") {
    const TempFolder folder;
    write_block_drafter(folder.path(), Fixture(fixture).describe()->info().vocabulary);
    return Fixture(fixture).describe({.draft_head = Checkpoint::open(folder.path())});
}

TEST(Drafts, SoDoesDflash) {
    const std::unique_ptr<Model> model = model_with_blocks();
    for (const int tokens : {1, 3, 7})
        expect_the_same_bits(*model, whole(*model, scalar_device(1)), {.head = true, .tokens = tokens});
    expect_the_same_bits(*model, tensor_split(*model, scalar_device(1), {1, 1}), {.head = true, .tokens = 15});
    for (const char* name : {"gpt_oss", "gemma4_moe"}) {
        SCOPED_TRACE(name);
        const std::unique_ptr<Model> windowed = model_with_blocks(name);
        expect_the_same_bits(*windowed, whole(*windowed, scalar_device(1)), {.head = true, .tokens = 7});
    }
}

// This holds the smaller model's own cache, positions and noise to those of the target.
TEST(Drafts, AModelThatDraftsForItselfIsAlwaysRight) {
    for (const char* name : {"llama", "qwen3_5", "gpt_oss", "gemma4_e2b"}) {
        const std::unique_ptr<Model> model = Fixture(name).describe();
        Engine engine(plan_of(*model, whole(*model, scalar_device(1)), {.model = model.get(), .tokens = 4}), {});
        for (const Spoken& reply : speak(engine, {{.temperature = 1, .top_k = 20, .seed = 5}, {}})) {
            EXPECT_GE(reply.stats.drafted, kReply * 2 / 3) << name;
            EXPECT_EQ(reply.stats.accepted, reply.stats.drafted) << name;
        }
    }
}

TEST(Drafts, APoolTooSmallForBothRepliesChangesNeither) {
    const std::unique_ptr<Model> model = Fixture("qwen3_5").describe();
    Engine plain(plan_of(*model, whole(*model, scalar_device(1)), {}), {});
    const std::vector<Spoken> expected = speak(plain, {kPenalized, kGreedy});
    Engine tight(plan_of(*model, whole(*model, scalar_device(1)), {.head = true, .tokens = 7}, 3), {});
    const std::vector<Spoken> got = speak(tight, {kPenalized, kGreedy});
    for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(got[i].tokens, expected[i].tokens);
}

// `logits` are those of the prompt and then the reply.
std::vector<double> errors_of_odds(const Spoken& reply, std::span<const float> logits, int vocabulary) {
    std::vector<float> expected;
    for (size_t token = 0; token < reply.tokens.size(); ++token) {
        const auto choices = logits.subspan((reply.stats.prompt - 1 + token) * vocabulary, kChoices);
        for (int id = 0; id < kChoices; ++id) expected.push_back(logprobs_of(choices, id, 0).drawn.logprob);
    }
    return row_errors(reply.logprobs, expected, kChoices);
}

// Rounding may change a draw, so the scalar backend is fed the tokens that came, and must agree on their odds.
void expect_the_odds_of_the_scalar_backend(const Model& model, const Partition& partition, const DraftOptions& drafts) {
    Engine engine(plan_of(model, partition, drafts), {});
    for (const std::vector<Sampling>& samplings : {std::vector{kPenalized}, {kPenalized, kGreedy}}) {
        const std::vector<Spoken> replies = speak(engine, samplings);
        expect_mixed_luck(replies[0].stats);
        for (int i = 0; i < std::ssize(replies); ++i) {
            std::vector<int> tokens = prompt_of(30 + 20 * i, i);
            ASSERT_EQ(replies[i].tokens.size(), kReply);
            tokens.insert(tokens.end(), replies[i].tokens.begin(), replies[i].tokens.end());
            const std::vector<float> logits = logits_of(model, scalar_device(1), tokens, {int(tokens.size())});
            const std::vector<double> errors = errors_of_odds(replies[i], logits, model.info().vocabulary);
            EXPECT_LT(model.info().has_experts ? median(errors) : worst(errors), kTunedTolerance) << "reply " << i;
        }
    }
}

TEST_P(TunedBackend, DraftedRepliesHaveTheOddsOfPlainOnes) {
    const std::unique_ptr<Model> small = Fixture("qwen3_next").describe();
    const std::pair<const char*, DraftOptions> cases[] = {
        {"qwen3_5", {.head = true, .tokens = 1}},       {"qwen3_5", {.head = true, .tokens = 3}},
        {"qwen3_5_moe", {.head = true, .tokens = 7}},   {"qwen3_5", {.lookup = true, .tokens = 15}},
        {"gemma4", {.lookup = true, .tokens = 7}},      {"qwen3_windowed", {.lookup = true, .tokens = 3}},
        {"llama", {.model = small.get(), .tokens = 3}}, {"gemma4_e2b", {.lookup = true, .tokens = 7}},
        {"qwen4_exp", {.head = true, .tokens = 3}}};
    for (const auto& [name, drafts] : cases) {
        SCOPED_TRACE(testing::Message() << name << " with " << drafts.tokens);
        const std::unique_ptr<Model> model = Fixture(name).describe();
        expect_the_odds_of_the_scalar_backend(*model, whole(*model, device()), drafts);
    }
    const std::unique_ptr<Model> model = model_with_blocks();
    expect_the_odds_of_the_scalar_backend(*model, whole(*model, device()), {.head = true, .tokens = 5});
}

// Of a model with two layers of experts.
void expect_the_same_odds_in_every_split(const Model& model, const Device& device, const DraftOptions& drafts) {
    const Device host = device.kind == Device::cuda ? cpu_device() : device;
    const std::pair<const char*, Partition> cases[] = {
        {"by tensors", tensor_split(model, device, {1, 1})},
        {"by layers", {.devices = {host, device}, .stages = {{{0}, {1}, 1}, {{1}, {1}, 1}}}},
        {"experts", {.devices = {device, host}, .stages = {{{0}, {1}, 2}}, .expert_layers = 2, .expert_device = 1}}};
    for (auto [name, partition] : cases) {
        if (partition.expert_layers && device.kind == Device::cpu) continue;  // it never leaves them to another
        SCOPED_TRACE(name);
        for (Device& each : partition.devices) each.threads = 1;
        expect_the_odds_of_the_scalar_backend(model, partition, drafts);
        if (device.kind == Device::scalar) expect_the_same_bits(model, partition, drafts);
    }
}

TEST_P(EveryBackend, SoHaveThoseOfASplitAndOfExpertsInRam) {
    expect_the_same_odds_in_every_split(*Fixture("qwen3_5_moe").describe(), device(), {.head = true, .tokens = 3});
}

TEST_P(EveryBackend, SoHaveThoseOfASplitWithWindows) {
    expect_the_same_odds_in_every_split(*Fixture("gpt_oss").describe(), device(), {.lookup = true, .tokens = 7});
}

Request text_request(std::vector<int> prompt, const GenerationOptions& options) {
    return {std::move(prompt), ReplyParser::create(ReplyFormat::qwen, "", {}), options};
}

// The model drafts for itself, so every cut falls inside a round whose drafts are all right.
class CutRound : public testing::TestWithParam<const char*> {
protected:
    ReplyOutcome say(Talker& talker, const std::vector<int>& prompt, GenerationOptions options) const {
        options.sampling = {.temperature = 1, .vocabulary = 90, .seed = 2};
        options.top_logprobs = kChoices;
        return talker.engine.submit(talker.language, text_request(prompt, options)).drain();
    }

    void expect_a_cache_to_reuse(Talker& plain, Talker& drafting, const GenerationOptions& cut) const {
        plain.forget();
        drafting.forget();
        const ReplyOutcome expected = say(plain, prompt_, cut), got = say(drafting, prompt_, cut);
        EXPECT_EQ(got.reply, expected.reply);
        EXPECT_EQ(got.finish, expected.finish);
        ASSERT_EQ(got.stats.generated, expected.stats.generated);
        ASSERT_LT(got.stats.generated, std::ssize(uncut_));

        std::vector<int> longer = prompt_;
        longer.insert(longer.end(), uncut_.begin(), uncut_.begin() + got.stats.generated);
        longer.push_back(7);
        const Spoken next(say(drafting, longer, {.max_tokens = 2}));
        EXPECT_GE(next.stats.reused, std::ssize(longer) - 2);
        EXPECT_TRUE(next.logprobs == Spoken(say(plain, longer, {.max_tokens = 2})).logprobs);
    }

    const ChatModel files_{GetParam()};
    const std::unique_ptr<Model> drafter_ = describe(files_.path());
    const PlanOptions with_drafts_{.precise = true, .draft = {.model = drafter_.get(), .tokens = 7}};
    const std::vector<int> prompt_ = prompt_of(58, 1);
    Talker plain_{files_.path()};
    const std::vector<int> uncut_ = Spoken(say(plain_, prompt_, {.max_tokens = 20})).tokens;
};

INSTANTIATE_TEST_SUITE_P(, CutRound, testing::Values("qwen3_5", "gpt_oss"),
                         [](const auto& fixture) { return fixture.param; });

TEST_P(CutRound, ByALimitOrAStopStringLeavesACacheThatTheNextRequestReuses) {
    Talker drafting(files_.path(), with_drafts_);
    const Tokenizer& tokenizer = plain_.language.tokenizer();
    for (int length = 3; length <= 12; ++length) {
        SCOPED_TRACE(testing::Message() << length << " tokens");
        const std::string stop = text("{}{}", tokenizer.bytes(uncut_[length - 2]), tokenizer.bytes(uncut_[length - 1]));
        expect_a_cache_to_reuse(plain_, drafting, {.max_tokens = length});
        expect_a_cache_to_reuse(plain_, drafting, {.stop = {stop}});
    }
}

TEST_P(CutRound, SoDoesOneByAStopToken) {
    for (const int length : {3, 6, 12}) {
        SCOPED_TRACE(testing::Message() << length << " tokens");
        std::ofstream(files_.path() / "generation_config.json")
            << text(R"({{"eos_token_id": {}}})", uncut_[length - 1]);
        Talker plain(files_.path()), drafting(files_.path(), with_drafts_);
        expect_a_cache_to_reuse(plain, drafting, {.max_tokens = 20});
    }
}

// A drafter knows nothing of the grammar, so many of its drafts are tokens that no mask allows.
TEST(Drafts, ChangeNoConstrainedReply) {
    const ChatModel files("qwen3_5");
    const auto grammar = std::make_shared<const Constraint>(
        Constraint::of_grammar(R"(root ::= ("x" [yz] | "y" "x" "x" | "z" [xyz]){25})", "the grammar"));
    const auto say = [&](const DraftOptions& drafts) {
        Talker talker(files.path(), {.precise = true, .draft = drafts});
        GenerationOptions options{.sampling = {.temperature = 4, .frequency_penalty = 0.2F, .seed = 8},
                                  .max_tokens = 45,
                                  .top_logprobs = kChoices,
                                  .constraint = grammar};
        for (const char* letter : {"x", "y", "z"})
            options.logit_bias.push_back({talker.language.tokenizer().encode(letter).at(0), 20});
        return Spoken(
            talker.engine
                .submit(talker.language, {prompt_of(30, 2), ReplyParser::create(ReplyFormat::plain, "", {}), options})
                .drain());
    };
    const Spoken expected = say({});
    for (const int tokens : {1, 3, 7}) {
        for (const bool by_head : {false, true}) {
            const Spoken got = say({.lookup = !by_head, .head = by_head, .tokens = tokens});
            EXPECT_EQ(got.tokens, expected.tokens);
            EXPECT_TRUE(got.logprobs == expected.logprobs);
            EXPECT_GT(got.stats.drafted, got.stats.accepted);
            EXPECT_TRUE(by_head || got.stats.accepted > 0);
        }
    }
}

// The prompt has the whole reply, so that lookup drafts across its stop token and the end of its reasoning.
TEST(Drafts, AStopTokenAndABudgetOfReasoningCutARound) {
    const ScriptedModel model(kThinkingScript);
    constexpr int kOne = ScriptedModel::first_piece, kYes = kOne + 3;
    const std::vector<int> prompt = {'a',
                                     'b',
                                     'c',
                                     ScriptedModel::think_start,
                                     kOne,
                                     kOne + 1,
                                     kOne + 2,
                                     ScriptedModel::think_end,
                                     '\n',
                                     kYes,
                                     ScriptedModel::turn_end,
                                     ScriptedModel::think_start,
                                     kOne,
                                     'a',
                                     'b',
                                     'c'};
    Talker plain(model.path()), drafting(model.path(), {.precise = true, .draft = {.lookup = true, .tokens = 15}});
    for (const std::optional<int> budget : {std::optional<int>(), {0}, {1}, {2}}) {
        const auto say = [&](Talker& talker) {
            return talker.engine.submit(talker.language, text_request(prompt, {.think_budget = budget})).drain();
        };
        const ReplyOutcome expected = say(plain), got = say(drafting);
        EXPECT_EQ(got.reply, expected.reply);
        EXPECT_EQ(got.finish, Finish::stop);
        EXPECT_EQ(got.stats.generated, expected.stats.generated);
        EXPECT_EQ(got.stats.reasoning, expected.stats.reasoning);
        if (budget) continue;
        EXPECT_EQ(got.stats.rounds, 1);
        EXPECT_EQ(got.stats.accepted, 6);
    }
}

// Lookup knows nothing of the grammar, so some of its drafts break it.
TEST(Drafts, AConstrainedReplyIsThatOfPlainDecoding) {
    const ChatModel files("qwen3_5");
    Talker plain(files.path()), drafting(files.path(), {.precise = true, .draft = {.lookup = true, .tokens = 7}});
    const GenerationOptions options{
        .sampling = {.temperature = 2, .seed = 4},
        .constraint = std::make_shared<Constraint>(Constraint::of_grammar(R"(root ::= ([ab]{5} ","){12})", "g"))};
    const auto say = [&](Talker& talker) {
        Request request{prompt_of(30, 1), ReplyParser::create(ReplyFormat::plain, "", {}), options};
        return talker.engine.submit(talker.language, std::move(request)).drain();
    };
    const ReplyOutcome expected = say(plain), got = say(drafting);
    EXPECT_EQ(got.reply, expected.reply);
    EXPECT_EQ(got.finish, Finish::stop);
    EXPECT_GT(got.stats.accepted, 0);
    EXPECT_LT(got.stats.accepted, got.stats.drafted);
}

// After an image, a token's rotary position is no longer its index.
class DraftsAfterAnImage : public testing::Test {
protected:
    DraftsAfterAnImage() {
        Fixture donor("qwen3_5");
        std::erase_if(donor.tensors, [](const auto& entry) { return !entry.first.starts_with("mtp."); });
        const TempFolder folder;
        donor.files().write(folder.path());
        std::filesystem::copy(folder.path() / "model.safetensors", files_.path() / "mtp.safetensors");
        write_block_drafter(dflash_.path(), plain_.engine.vocabulary());
        conversation_.add({Role::user, {image_named("wide.png"), "What is this?"}});
    }

    Spoken say(const std::string& drafter, const PlanOptions& how) const {
        LoadOptions options{.plan = how};
        options.plan.context = 256;
        options.plan.threads = 1;
        options.plan.draft.tokens = 3;
        options.set_draft(drafter);
        Conversation conversation = conversation_;
        return Spoken(LoadedModel::open(files_.path(), options, {})->reply(conversation, options_, {}));
    }

    void expect_the_odds_of_the_scalar_backend_on(const std::string& devices) {
        for (const std::string& drafter : drafters_) {
            SCOPED_TRACE(drafter);
            const Spoken got = say(drafter, {.devices = devices});
            expect_mixed_luck(got.stats);
            Prompt whole = plain_.prompts.chat(conversation_).prompt;
            whole.tokens.insert(whole.tokens.end(), got.tokens.begin(), got.tokens.end());
            std::vector<float> logits;
            score(plain_.engine, whole,
                  [&](int, std::span<const float> rows) { logits.insert(logits.end(), rows.begin(), rows.end()); });
            EXPECT_LT(worst(errors_of_odds(got, logits, plain_.engine.vocabulary())), kTunedTolerance);
        }
    }

    const ChatModel files_{"qwen3_5_vision"}, blind_{"llama"};
    const TempFolder dflash_;
    const std::vector<std::string> drafters_ = {"mtp", "lookup", blind_.path(), dflash_.path()};
    const GenerationOptions options_{.sampling = kPenalized, .max_tokens = 30, .top_logprobs = kChoices};
    Talker plain_{files_.path()};
    Conversation conversation_ = plain_.new_conversation();
};

TEST_F(DraftsAfterAnImage, GiveTheBitsOfPlainDecoding) {
    Conversation conversation = conversation_;
    const Spoken expected(reply_to(conversation, plain_.prompts, plain_.engine, plain_.language, options_, {}));
    for (const std::string& drafter : drafters_) {
        SCOPED_TRACE(drafter);
        const Spoken got = say(drafter, {.devices = "cpu", .precise = true});
        EXPECT_EQ(got.tokens, expected.tokens);
        EXPECT_TRUE(got.logprobs == expected.logprobs);
        expect_mixed_luck(got.stats);
    }
}

TEST_F(DraftsAfterAnImage, KeepTheOddsOnTheCpu) { expect_the_odds_of_the_scalar_backend_on("cpu"); }

TEST_F(DraftsAfterAnImage, KeepTheOddsOnACard) {
    Device card;
    require_card(card);
    if (!IsSkipped() && !HasFailure()) expect_the_odds_of_the_scalar_backend_on("cuda:0");
}

}  // namespace
}  // namespace kerf::test
