// Planning, opening and closing a model, and its options.
#include <csignal>

#include "base/os/files.h"
#include "tests/runtime/api/client.h"
#include "tests/runtime/embedding_model.h"
#include "tests/runtime/scripted_adapter.h"

namespace kerf::test {
namespace {

TEST(Api, EmbeddingsMatchSentenceTransformersAndEachKindOfModelRefusesTheOthersWork) {
    const EmbeddingModel files(1);
    const Owned<kerf_model> model = open(files.path(), on_cpu({.context = 400}));
    std::vector<const char*> texts;
    texts.reserve(files.texts.size());
    for (const std::string& words : files.texts) texts.push_back(words.c_str());
    std::vector<float> numbers(texts.size() * EmbeddingModel::kWidth);
    const auto embed = [&](kerf_model* with, size_t room) {
        const kerf_embed_options options = sized<kerf_embed_options>({.prompt_name = "query"});
        return kerf_embed(with, texts.data(), texts.size(), &options, numbers.data(), room);
    };
    ASSERT_TRUE(ok(embed(model.get(), numbers.size())));
    Json::Array vectors;
    for (auto row = numbers.begin(); row != numbers.end(); row += EmbeddingModel::kWidth)
        vectors.emplace_back(Json::Array(row, row + EmbeddingModel::kWidth));
    EXPECT_LT(files.error_of(vectors), kEmbeddingTolerance);

    EXPECT_TRUE(refused(embed(model.get(), numbers.size() - 1), KERF_INVALID_ARGUMENT, {"room for 79"}));
    EXPECT_TRUE(
        refused(embed(open(ScriptedModel().path()).get(), 1000), KERF_UNSUPPORTED, {"not made for embeddings"}));
    EXPECT_TRUE(refused(kerf_complete(model.get(), "Hi", nullptr, nullptr), KERF_UNSUPPORTED, {"writes no text"}));
}

TEST(Api, AModelTellsWhatItIsAndCanDo) {
    const ScriptedModel files;
    kerf_model_info planned = sized<kerf_model_info>(), opened = planned;
    const kerf_model_options options = on_cpu({.quantize = "int8"});
    ASSERT_TRUE(ok(kerf_model_plan(files.path().c_str(), &options, &planned)));
    EXPECT_EQ(planned.name, files.folder.path().filename().string());
    EXPECT_STREQ(planned.architecture, "llama");
    EXPECT_STREQ(planned.quantization, "int8");
    EXPECT_EQ(planned.trained_context, ScriptedModel::kMaxContext);
    EXPECT_TRUE(planned.chats && !planned.takes_tools);

    files.folder.write("chat_template.jinja", read_file("tests/data/chat/qwen.jinja"));
    ASSERT_TRUE(ok(kerf_model_get_info(open(files.path()).get(), &opened)));
    EXPECT_STREQ(opened.quantization, "F32");
    EXPECT_TRUE(opened.takes_tools && opened.reasons);
}

TEST(Api, ClosingAModelUnmapsItsFilesAndEndsItsThreads) {
    const ScriptedModel files;
    const auto threads = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
    auto model = open(files.path());
    const auto while_open = threads();
    EXPECT_TRUE(mentions(read_text_file("/proc/self/maps"), {files.path()}));
    model.reset();
    EXPECT_FALSE(mentions(read_text_file("/proc/self/maps"), {files.path()}));
    while (threads() >= while_open) std::this_thread::yield();  // a joined thread may stay listed for a moment
}

TEST(Api, WeightsThatAreCutShortWhileTheyLoadAreAnErrorAndNoSignalHandlerStays) {
    const ScriptedModel files;
    std::string weights = files.folder.path() / "model.safetensors";
    struct sigaction before {};
    struct sigaction after {};
    ::sigaction(SIGBUS, nullptr, &before);
    const auto loaded = open(files.path());
    const auto cut_short = [](kerf_stage, uint64_t, uint64_t, void* path) {
        std::filesystem::resize_file(*static_cast<std::string*>(path), 0);
    };
    const kerf_model_options options = on_cpu({.on_progress = cut_short, .user = &weights});
    kerf_model* model = nullptr;
    EXPECT_TRUE(
        refused(kerf_model_open(files.path().c_str(), &options, &model), KERF_IO_ERROR, {"safetensors changed"}));
    ::sigaction(SIGBUS, nullptr, &after);
    EXPECT_EQ(after.sa_handler, before.sa_handler);
    EXPECT_TRUE(ok(Client(loaded.get()).ask("Hi")));
}

TEST(Api, ATemplateThatIsNamedReplacesTheCheckpointsOwn) {
    const ScriptedModel files;
    const std::string named = files.folder.write("mended.jinja", "Q: {{ messages[0].content }}");
    Client client(open(files.path(), on_cpu({.chat_template = named.c_str()})).get());
    ASSERT_TRUE(ok(client.ask("Hi", {.max_tokens = 1})));
    EXPECT_EQ(client.info.prompt_tokens, 5);
}

TEST(Api, AnAdapterIsAppliedAtItsScaleAndAsTheModelBringsItsTemplate) {
    const ScriptedModel files;
    const ScriptedAdapter adapter(files);
    const auto answer_with = [&](const std::string& lora) {
        Client client(open(files.path(), on_cpu({.lora = lora.c_str()})).get());
        EXPECT_TRUE(ok(client.ask("Hi", {.max_tokens = 3})));
        return client.answer;
    };
    EXPECT_EQ(answer_with(adapter.path()), "Hello there?");
    EXPECT_EQ(answer_with(adapter.path() + ":0.3"), "Hello there!");

    adapter.folder.write("chat_template.jinja", read_file("tests/data/chat/qwen.jinja"));
    kerf_model_info info = sized<kerf_model_info>();
    ASSERT_TRUE(ok(kerf_model_get_info(open(adapter.path()).get(), &info)));
    EXPECT_TRUE(info.takes_tools);
}

TEST(Api, APlanAgreesWithTheModelAndLoadingCanBeCancelled) {
    const ScriptedModel files;
    kerf_model_options options = on_cpu({.context = 100});
    kerf_model_info planned = sized<kerf_model_info>(), loaded = planned;
    ASSERT_TRUE(ok(kerf_model_plan(files.path().c_str(), &options, &planned)));
    ASSERT_TRUE(ok(kerf_model_get_info(open(files.path(), options).get(), &loaded)));
    EXPECT_EQ(loaded.memory, planned.memory);
    EXPECT_EQ(text("{} {} {}", loaded.devices, loaded.context, loaded.vocabulary), "cpu 100 288");

    const uint64_t too_little = planned.memory / 2;
    const kerf_model_options poor = on_cpu({.memory = &too_little, .memory_count = 1});
    EXPECT_TRUE(refused(kerf_model_plan(files.path().c_str(), &poor, &planned), KERF_OUT_OF_MEMORY, {"does not fit"}));
    EXPECT_GT(planned.memory, too_little);

    const auto cancel = new_cancel();
    options.cancel = cancel.get();
    options.user = cancel.get();
    options.on_progress = [](kerf_stage stage, uint64_t, uint64_t, void* flag) {
        kerf_cancel_set(static_cast<kerf_cancel*>(flag), stage == KERF_STAGE_LOAD);
    };
    kerf_model* model = nullptr;
    EXPECT_EQ(kerf_model_open(files.path().c_str(), &options, &model), KERF_CANCELLED);
    EXPECT_EQ(model, nullptr);
}

TEST(Api, AModelCanBeSplit) {
    const ScriptedModel files;
    const double shares[] = {3, 1};
    kerf_model_options options = on_cpu({.split = shares, .split_count = 2, .split_mode = "tensor"});
    kerf_model_info info = sized<kerf_model_info>();
    EXPECT_TRUE(refused(kerf_model_plan(files.path().c_str(), &options, &info), KERF_INVALID_ARGUMENT, {"split"}));
    options.devices = "cpu,cpu";
    const auto model = open(files.path(), options);
    ASSERT_TRUE(ok(kerf_model_get_info(model.get(), &info)));
    EXPECT_STREQ(info.devices, "cpu,cpu");
    Client client(model.get());
    ASSERT_TRUE(ok(client.ask("Hi")));
    EXPECT_EQ(client.answer, "Hello there!");
}

TEST(Api, TheLogWarnsOfOptionsThatComeToNothingAndOfAPlanWithoutATokenizer) {
    const ScriptedModel files;
    files.folder.write("chat_template.jinja", "{{ messages[-1].content }}");
    std::string warnings;
    const auto on_log = [](kerf_log_level level, const char* message, void* all) {
        if (level == KERF_LOG_WARNING) *static_cast<std::string*>(all) += message;
    };
    const kerf_model_options options =
        on_cpu({.on_log = on_log, .user = &warnings, .split_mode = "layer", .activations = "8"});
    const Client client(open(files.path(), options).get(), {.think = "high"});
    EXPECT_TRUE(
        mentions(warnings, {"`split_mode` has no effect", "`activations` has no effect", "`think` has no effect"}));

    std::filesystem::remove(files.folder.path() / "tokenizer.json");
    kerf_model_info info = sized<kerf_model_info>();
    EXPECT_TRUE(ok(kerf_model_plan(files.path().c_str(), &options, &info)));
    EXPECT_TRUE(mentions(warnings, {"will not open", "no tokenizer.json"}));
}

TEST(Api, ActivationsHaveEightBitsOrSixteen) {
    const kerf_model_options options = on_cpu({.activations = "4"});
    kerf_model_info info = sized<kerf_model_info>();
    EXPECT_TRUE(refused(kerf_model_plan(ScriptedModel().path().c_str(), &options, &info), KERF_INVALID_ARGUMENT,
                        {"`activations`", "auto, 8, 16"}));
}

TEST(Api, TheCpuIsTheLastDevice) {
    std::string last;
    const auto visit = [](const kerf_device* device, void* name) { *static_cast<std::string*>(name) = device->name; };
    ASSERT_TRUE(ok(kerf_list_devices(visit, &last)));
    EXPECT_EQ(last, "cpu");
}

}  // namespace
}  // namespace kerf::test
