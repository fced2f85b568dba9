// Whole models with images. The logits are those of transformers (tests/tools/image_fixtures.py).
#include <algorithm>
#include <future>

#include "base/os/files.h"
#include "base/setting.h"
#include "tests/ggml/backends.h"
#include "tests/models/fixture.h"
#include "tests/models/logits.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/support/mentions.h"
#include "tests/support/templates.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

class Vision : public ::testing::Test {
protected:
    fs::path write_checkpoint() const {
        fixture_.files().write(folder_.path());
        copy("preprocessor_config.json", "preprocessor_config.json");
        return folder_.path();
    }

    fs::path copy(const std::string& name, const std::string& as) const {
        return folder_.write(as, read_file(fixture_.folder / name));
    }

    static Plan plan(const fs::path& path, PlanOptions options, const ModelOptions& how = {}) {
        if (options.devices == "auto") options.devices = "cpu";
        options.all_logits = true;
        return make_plan(*describe(path, how), options);
    }

    static Engine load(const fs::path& path, const PlanOptions& options = {.precise = true},
                       const ModelOptions& how = {}) {
        return {plan(path, options, how), {}};
    }

    Prompt prompt(const Engine& engine) const {
        return engine.images().place(fixture_.tokens, std::vector{image_named("wide.png"), image_named("tall.png")});
    }

    double error(Engine engine) const {
        const Prompt placed = prompt(engine);
        std::vector<float> all;
        const auto take = [&](int, std::span<const float> rows) { all.insert(all.end(), rows.begin(), rows.end()); };
        score(engine, placed, take);
        return worst_error(all, fixture_.logits, engine.vocabulary());
    }

    ::testing::AssertionResult refuses_images(Engine engine, std::initializer_list<std::string_view> words) const {
        EXPECT_EQ(std::ssize(next_logits(engine, fixture_.tokens)), engine.vocabulary());  // text still works
        return fails_with(Status::unsupported, words, [&] { prompt(engine); });
    }

    Fixture fixture_{"qwen3_5_vision"};
    TempFolder folder_;
};

TEST_F(Vision, LogitsMatchTransformersInStepsOfAnyLength) {
    for (const fs::path& path : {write_checkpoint(), fixture_.folder / "model.gguf"}) {
        for (const int chunk : {1, 7, 128}) {
            EXPECT_LT(error(load(path, {.precise = true, .chunk = chunk})), kPreciseTolerance) << path << chunk;
            EXPECT_LT(error(load(path, {.chunk = chunk})), kTunedTolerance) << path << chunk;
        }
    }
}

// Its indexer comes near ties here, which rounding may decide either way.
TEST_F(Vision, Qwen4sLogitsMatchTransformersInF32) {
    fixture_ = Fixture("qwen4_vision");
    for (const int chunk : {1, 7, 128})
        EXPECT_LT(error(load(write_checkpoint(), {.precise = true, .chunk = chunk})), kPreciseTolerance) << chunk;
}

TEST_F(Vision, LogitsMatchTransformersOnASplit) {
    const fs::path path = write_checkpoint();
    EXPECT_LT(error(load(path, {.devices = "cpu,cpu,cpu", .precise = true})), kPreciseTolerance);
    EXPECT_LT(error(load(path, {.devices = "cpu,cpu"})), kTunedTolerance);
    EXPECT_LT(error(load(path, {.devices = "cpu,cpu", .mode = SplitMode::layer})), kTunedTolerance);
}

TEST_F(Vision, LogitsMatchTransformersOnACard) {
    Device card;
    require_card(card);
    if (IsSkipped() || HasFailure()) return;
    const fs::path path = write_checkpoint();
    for (const char* devices : {"cuda:0", "cuda:0,cuda:0"})
        for (const int chunk : {1, 7, 128})
            EXPECT_LT(error(load(path, {.devices = devices, .chunk = chunk})), kTunedTolerance)
                << devices << ", " << chunk;
}

TEST_F(Vision, TheFixtureNoticesEachPartOfTheTowerAndTheAxes) {
    const Fixture whole = fixture_;
    for (const char* name : {"pos_embed.weight", "blocks.0.attn.proj.weight", "blocks.1.mlp.linear_fc2.weight",
                             "blocks.0.norm1.bias", "merger.norm.bias"}) {
        std::ranges::fill(fixture_.tensors.at(text("model.visual.{}", name)).values, 0.0F);
        EXPECT_GT(error(load(write_checkpoint())), 10 * kTunedTolerance) << name;
        fixture_ = whole;
    }
    Json decoder = fixture_.config["text_config"], rope = decoder["rope_parameters"];
    rope.set("mrope_section", Json::Array{8, 0, 0});
    decoder.set("rope_parameters", rope);
    fixture_.config.set("text_config", decoder);
    EXPECT_GT(error(load(write_checkpoint())), 10 * kTunedTolerance);
}

TEST_F(Vision, ASequenceWithImagesAndOneWithoutShareAStep) {
    Engine engine = load(write_checkpoint(), {.parallel = 2, .precise = true});
    const Prompt placed = prompt(engine);
    const std::vector<int> words = {3, 1, 4, 1, 5};
    const std::vector<float> alone = next_logits(engine, words);
    Stepper stepper(plan(folder_.path(), {.parallel = 2, .precise = true}), {});
    const int pages[] = {0, 1, 2, 3};
    const Feed feeds[] = {{.slot = 1, .tokens = words, .pages = std::span(pages).first(1), .outputs = 1},
                          {.slot = 0,
                           .tokens = placed.tokens,
                           .pages = std::span(pages).subspan(1),
                           .outputs = 1,
                           .images = placed.images}};
    stepper.launch(feeds);
    const std::vector<float> both = stepper.logits();
    const int width = engine.vocabulary();
    EXPECT_LT(worst_error(std::span(both).first(width), alone, width), kPreciseTolerance);
    EXPECT_LT(worst_error(std::span(both).last(width), std::span(fixture_.logits).last(width), width),
              kPreciseTolerance);
}

// The parameter is the devices.
class SlicedTower : public Vision, public ::testing::WithParamInterface<const char*> {
protected:
    void SetUp() override {
        if (Device card; std::string_view(GetParam()).starts_with("cuda")) require_card(card);
        if (IsSkipped() || HasFailure()) return;
        stepper_.emplace(plan(write_checkpoint(), {.devices = GetParam(), .parallel = 3}), nullptr);
    }

    Prompt showing(const char* name) const {
        const ImageEncoder& encoder = *stepper_->image_encoder();
        const ImageReader reader(encoder.format(), encoder.most_tokens(), kMaxContext);
        return reader.place({encoder.format().placeholder}, std::vector{image_named(name)});
    }

    // The image's first two cells, so that its pass takes many slices.
    static Feed opening(int slot, const Prompt& prompt) {
        return {.slot = slot,
                .tokens = std::span(prompt.tokens).first(2),
                .pages = {&kPages[slot], 1},
                .outputs = 1,
                .images = prompt.images};
    }

    std::vector<Feed> ready_after_a_slice(std::vector<Feed> feeds, const std::atomic<bool>* cancel = nullptr) {
        stepper_->advance_images(feeds, cancel);
        return feeds;
    }

    std::vector<float> logits_of(const Feed& feed) {
        stepper_->launch({&feed, 1});
        return stepper_->logits();
    }

    static constexpr int kPages[] = {0, 1, 2};  // one for each slot
    std::optional<Stepper> stepper_;
};

TEST_P(SlicedTower, AnotherSequenceDecodesBetweenSlicesThatGiveTheBitsOfAWholePass) {
    const Prompt wide = showing("wide.png");
    const int token[] = {3};
    const Feed looking = opening(0, wide);
    Feed decoding{.slot = 1, .tokens = token, .pages = {&kPages[1], 1}, .outputs = 1};
    for (std::vector<Feed> ready; (ready = ready_after_a_slice({looking, decoding})).size() == 1; ++decoding.start) {
        ASSERT_EQ(ready[0].slot, 1);
        stepper_->launch(ready);
    }
    EXPECT_GT(decoding.start, 8);
    EXPECT_EQ(logits_of(looking), logits_of(opening(2, wide)));
}

TEST_P(SlicedTower, ImagesTakeTurnsAndOneThatIsGivenUpOrCancelledLeavesNoTrace) {
    const Prompt wide = showing("wide.png"), tall = showing("tall.png"), turned = showing("turned.jpg");
    const Feed first = opening(0, wide), second = opening(1, tall);
    ASSERT_TRUE(ready_after_a_slice({opening(2, turned)}).empty());
    ASSERT_TRUE(ready_after_a_slice({first, second}).empty());
    const std::atomic<bool> cancel = true;
    EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] { ready_after_a_slice({first, second}, &cancel); }));
    int slices = 0;
    while (ready_after_a_slice({first, second}).size() < 2) ASSERT_LT(++slices, 100);
    EXPECT_EQ(logits_of(first), logits_of(opening(2, wide)));
    EXPECT_EQ(logits_of(second), logits_of(opening(2, tall)));
}

INSTANTIATE_TEST_SUITE_P(, SlicedTower, ::testing::Values("cpu", "cpu,cpu", "cuda:0", "cuda:0,cuda:0"),
                         [](const auto& test) {
                             std::string name = test.param;
                             std::ranges::replace_if(
                                 name, [](char c) { return c == ':' || c == ','; }, '_');
                             return name;
                         });

TEST_F(Vision, WithoutUsableWeightsAnImageIsAnErrorThatSaysWhy) {
    EXPECT_TRUE(refuses_images(load(write_checkpoint(), {.image_tokens = 0}), {"--image-tokens"}));
    std::ranges::fill(fixture_.tensors.at("model.visual.patch_embed.proj.weight").values, 0.0F);
    EXPECT_TRUE(refuses_images(load(write_checkpoint()), {"all zero"}));
    fixture_.take("model.visual.blocks.1.norm2.bias");
    EXPECT_TRUE(refuses_images(load(write_checkpoint()), {"blocks.1.norm2.bias"}));
    std::erase_if(fixture_.tensors, [](const auto& entry) { return entry.first.starts_with("model.visual."); });
    EXPECT_TRUE(refuses_images(load(write_checkpoint()), {"no vision weights"}));
    EXPECT_TRUE(refuses_images(load("tests/data/models/llama/model.gguf"), {"llama", "no vision tower"}));
}

TEST_F(Vision, AGgufTakesTheMmprojBesideItUnlessThatIsInDoubt) {
    const fs::path model = copy("model.gguf", "model.gguf");
    EXPECT_TRUE(refuses_images(load(model), {"no mmproj file", "--mmproj"}));
    copy("model.gguf", "mmproj-of-another-kind.gguf");
    EXPECT_TRUE(refuses_images(load(model), {"another-kind", "not the mmproj"}));
    copy("mmproj-BF16.gguf", "mmproj-BF16.gguf");
    const fs::path half = copy("mmproj-BF16.gguf", "mmproj-F16.gguf");
    EXPECT_EQ(describe(model)->info().mmproj(), half);
    const fs::path other = copy("mmproj-BF16.gguf", "qwen3_5.mmproj-F16.gguf");
    EXPECT_TRUE(refuses_images(load(model), {"any of", "qwen3_5.mmproj", "--mmproj"}));
    EXPECT_LT(error(load(model, {.precise = true}, {.mmproj = other})), kPreciseTolerance);
    EXPECT_TRUE(fails_with(Status::not_found, {"absent"}, [&] { describe(model, {.mmproj = "absent.gguf"}); }));
}

TEST_F(Vision, AnMmprojThatNamesAnotherModelIsTakenOnlyIfAskedFor) {
    const fs::path model = copy("model.gguf", "Beta-2-Q8_0.gguf");
    for (const char* name : {"mmproj-Alpha.gguf", "Beta-3.mmproj-F16.gguf", "mmproj-Bet-BF16.gguf"}) {
        const fs::path tower = copy("mmproj-BF16.gguf", name);
        EXPECT_TRUE(mentions(describe(model)->info().no_vision, {name, "another model", setting(Setting::mmproj)}));
        EXPECT_EQ(describe(model, {.mmproj = tower})->info().mmproj(), tower);
        fs::remove(tower);
    }
    for (const char* name : {"mmproj-beta_2-f16.gguf", "Beta-2.mmproj-Q8_0.gguf", "mmproj-model-f32.gguf"}) {
        const fs::path tower = copy("mmproj-BF16.gguf", name);
        EXPECT_EQ(describe(model)->info().mmproj(), tower);
        fs::remove(tower);
    }
    std::string renamed = read_file(fixture_.folder / "mmproj-BF16.gguf");
    renamed.replace(renamed.find("qwen3_5_vision"), 5, "alpha");
    folder_.write("mmproj-F16.gguf", renamed);
    EXPECT_TRUE(mentions(describe(model)->info().no_vision, {"another model (alpha"}));
}

TEST_F(Vision, TheTowerIsInThePlan) {
    const std::unique_ptr<Model> model = describe(write_checkpoint());
    const auto plan = [&](int image_tokens, std::vector<uint64_t> memory = {}) {
        return make_plan(*model,
                         {.devices = "cpu", .memory = std::move(memory), .context = 64, .image_tokens = image_tokens});
    };
    const uint64_t text_alone = plan(0).devices[0].footprint.total();
    const uint64_t tower = plan(32).images->program().footprint().total();
    EXPECT_EQ(plan(32).devices[0].footprint.total(), text_alone + tower);
    EXPECT_TRUE(plan(32, {text_alone + tower}).fits());
    EXPECT_TRUE(plan(0, {text_alone}).fits());
    EXPECT_EQ(
        std::ranges::count(plan(32, {text_alone}).refusal.value().remedies, Setting::image_tokens, &Remedy::setting),
        1);
}

class ImageChat : public ::testing::Test {
protected:
    Conversation showing(const std::string& name) const {
        Conversation conversation = warm_.new_conversation();
        conversation.add({Role::system, {"Be brief."}});
        conversation.add({Role::user, {image_named(name), "What is this? <|image_pad|>"}});
        return conversation;
    }

    // Replies, as an engine that has seen nothing does too. Returns the tokens that were reused.
    int reply(Conversation& conversation) {
        Talker cold(model_.path());
        Conversation copy = conversation;
        cold.reply(copy);
        const int reused = warm_.reply(conversation).reused;
        EXPECT_LT(worst_error(warm_.logprobs, cold.logprobs, 20), kPreciseTolerance);
        return reused;
    }

    ChatModel model_{"qwen3_5_vision"};
    Talker warm_{model_.path()};
};

TEST_F(ImageChat, ReuseGoesByThePixels) {
    Conversation first = showing("orientation_1.png"), mirrored = showing("orientation_2.png");
    EXPECT_EQ(reply(first), 0);
    const int before_image = reply(mirrored);
    EXPECT_GT(before_image, 0);

    // Another file with the same pixels.
    Conversation again = warm_.new_conversation();
    again.add({Role::system, {"Be brief."}});
    const std::string padded = read_file("tests/data/images/orientation_1.png") + "more";
    again.add({Role::user, {ImageFile(padded), "What is this? <|image_pad|>"}});
    const int past_image = reply(again);
    EXPECT_GT(past_image, before_image + 8);

    first.add({Role::user, {image_named("wide.png"), "And this?"}});
    EXPECT_EQ(reply(first), past_image);
}

TEST_F(ImageChat, ASavedChatKeepsItsImagesAndTheirState) {
    Conversation conversation = showing("turned.jpg");
    reply(conversation);
    const TempFolder folder;
    const ModelIdentity identity = ModelIdentity::of(*warm_.checkpoint, {});
    const int saved = save_conversation(folder.path() / "chat", conversation, warm_.prompts, warm_.engine, identity);
    EXPECT_GT(saved, 20);

    Talker later(model_.path());
    Conversation loaded = later.new_conversation();
    EXPECT_EQ(load_conversation(folder.path() / "chat", loaded, later.engine, identity).tokens, saved);
    for (Conversation* each : {&conversation, &loaded}) each->add({Role::user, {"Sure?"}});
    reply(conversation);
    EXPECT_EQ(later.reply(loaded).reused, saved);
    EXPECT_EQ(later.logprobs, warm_.logprobs);
}

TEST_F(ImageChat, CancellingBeforeTheTowerLosesNothing) {
    Conversation conversation = showing("wide.png");
    PreparedPrompt prepared = warm_.prompts.chat(conversation);
    const Prompt& prompt = prepared.prompt;
    std::optional<Stream> stream;
    std::promise<int> held;
    const auto leave_after_a_step = [&] {  // which ends before the user's message
        const int done = stream->poll()->prompt_done.value();
        if (done == 0) return;
        stream.reset();
        held.set_value(done);
    };
    {
        const Scheduler::Pause paused = warm_.engine.pause();
        stream.emplace(warm_.engine.submit(
            warm_.language,
            {.prompt = prompt, .parser = std::move(prepared.parser), .on_progress = leave_after_a_step}));
    }
    const int expected = held.get_future().get();
    EXPECT_EQ(reply(conversation), expected);
}

TEST(QwensTemplates, PlaceImages) {
    for (const auto& [name, source] : qwen_templates()) {
        Talker talker(ChatModel("qwen3_5_vision", source).path());
        Conversation conversation = talker.new_conversation();
        conversation.add({Role::user, {image_named("wide.png"), image_named("tall.png"), "Compare them."}});
        const ptrdiff_t with_placeholders =
            std::ssize(conversation.chat_template().encode(conversation.request(), talker.language.tokenizer()));
        EXPECT_EQ(talker.reply(conversation).prompt, with_placeholders - 2 + 32 + 12) << name;
    }
}

}  // namespace
}  // namespace kerf::test
