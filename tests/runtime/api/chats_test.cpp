// A chat and its history: continuing, counting, images, saving and loading.
#include <future>

#include "base/os/files.h"
#include "tests/runtime/api/client.h"

namespace kerf::test {
namespace {

TEST(Api, AMessageIsContinuedWhetherItWasCutOffOrBegunByTheCaller) {
    Client client(open(ScriptedModel({"a", "b", "c", "d", "<|im_end|>"}).path()).get());
    const auto go_on = [&] {
        const kerf_reply_options options = client.listening({});
        return kerf_chat_continue(client.chat.get(), &options, &client.info);
    };
    EXPECT_TRUE(refused(go_on(), KERF_INVALID_ARGUMENT, {"not the assistant's"}));
    ASSERT_TRUE(ok(client.ask("Hi", {.max_tokens = 1})));
    ASSERT_TRUE(ok(go_on()));
    EXPECT_EQ(client.answer, "bcd");
    ASSERT_TRUE(ok(kerf_chat_drop_reply(client.chat.get())));
    const kerf_message begun = sized<kerf_message>({.role = "assistant", .text = "Mine: c"});
    ASSERT_TRUE(ok(kerf_chat_add(client.chat.get(), &begun)));
    ASSERT_TRUE(ok(go_on()));
    EXPECT_EQ(client.history(), R"([{"role":"user","content":"Hi"},{"role":"assistant","content":"Mine: cd"}])");
}

TEST(Api, AChatIsCountedBeforeItsReplyAndMayOutliveItsContext) {
    int warnings = 0;
    const auto log = [](kerf_log_level, const char* line, void* user) {
        *static_cast<int*>(user) += !!mentions(line, {"left out"});
    };
    const Owned<kerf_model> model =
        open(ScriptedModel().path(), on_cpu({.context = 512, .on_log = log, .user = &warnings}));
    Client dropping(model.get(), {.system = "Rules", .overflow = "drop"}), refusing(model.get());
    const kerf_message message = sized<kerf_message>({.text = "Tell me more"});
    size_t count = 1;
    for (int turn = 0; turn < 20; ++turn) {
        ASSERT_TRUE(ok(kerf_chat_add(dropping.chat.get(), &message)));
        ASSERT_TRUE(ok(kerf_chat_count_tokens(dropping.chat.get(), &count)));
        ASSERT_TRUE(ok(dropping.reply()));
        EXPECT_EQ(dropping.info.prompt_tokens, count);
    }
    EXPECT_GT(dropping.info.dropped_messages, 20);
    EXPECT_TRUE(warnings >= 1 && warnings <= 4) << warnings;
    EXPECT_EQ(Json::parse(dropping.history(), "").array("").size(), 41);

    const std::string endless(10'000, 'a');
    EXPECT_EQ(refusing.ask(endless), KERF_CONTEXT_FULL);
    ASSERT_TRUE(ok(kerf_chat_count_tokens(refusing.chat.get(), &count)));
    EXPECT_EQ(count, ScriptedModel::prompt({{"user", endless}}).size());
}

TEST(Api, AChatStreamsKeepsItsHistoryAndOutlivesItsModelsHandle) {
    Client client(open(ScriptedModel(kThinkingScript).path()).get(), {.system = "Be brief"});
    ASSERT_TRUE(ok(client.ask("Hi")));
    EXPECT_EQ(client.reasoning, "one two three");
    EXPECT_EQ(client.answer, "Yes");
    EXPECT_EQ(client.info.finish, KERF_FINISH_STOP);
    EXPECT_EQ(client.info.prompt_tokens, ScriptedModel::prompt({{"system", "Be brief"}, {"user", "Hi"}}).size());
    EXPECT_EQ(client.history(), R"([{"role":"system","content":"Be brief"},{"role":"user","content":"Hi"},)"
                                R"({"role":"assistant","content":"Yes","reasoning_content":"one two three"}])");

    ASSERT_TRUE(ok(kerf_chat_drop_reply(client.chat.get())));
    ASSERT_TRUE(ok(client.reply({.think_budget = 1})));
    EXPECT_EQ(client.reasoning, "one");
    EXPECT_EQ(client.info.reused_tokens, client.info.prompt_tokens - 1);

    ASSERT_TRUE(ok(kerf_chat_set_history(client.chat.get(), R"([{"role": "user", "content": "Other"}])")));
    ASSERT_TRUE(ok(client.reply({.max_tokens = 2})));
    EXPECT_EQ(client.info.prompt_tokens, ScriptedModel::prompt({{"user", "Other"}}).size());
    EXPECT_EQ(client.info.finish, KERF_FINISH_LENGTH);
}

TEST(Api, AFullContextIsAStatusAndTrimsNothing) {
    Client client(open(ScriptedModel({"x", "y"}).path(), on_cpu({.context = 24})).get());
    EXPECT_TRUE(refused(kerf_chat_send(client.chat.get(), "Far too long for that", nullptr, nullptr), KERF_CONTEXT_FULL,
                        {"24", "raise `context`"}));
    EXPECT_EQ(client.history(), "[]");
    EXPECT_TRUE(refused(client.ask("Hi"), KERF_CONTEXT_FULL, {"cut off"}));
    EXPECT_EQ(client.info.finish, KERF_FINISH_INTERRUPTED);
    EXPECT_TRUE(mentions(client.history(), {R"("xyxy")"}));
}

TEST(Api, ASavedChatLoadsWithItsOptionsAndTheLogSaysIfItMustBeReadAgain) {
    const ChatModel files("qwen3_next");
    const TempFolder folder;
    const std::string file = folder.path() / "chat.kerf";
    Client first(open(files.path()).get(), {.tools = R"([{"name": "look"}])"});
    ASSERT_TRUE(ok(first.ask("Hi", {.max_tokens = 4})));
    ASSERT_TRUE(ok(kerf_chat_save(first.chat.get(), file.c_str(), nullptr)));
    ASSERT_TRUE(ok(first.ask("More", {.max_tokens = 4})));
    for (const std::string cache : {"auto", "fp8"}) {
        std::string log;
        const auto on_log = [](kerf_log_level, const char* message, void* all) {
            *static_cast<std::string*>(all) += message;
        };
        Client second(open(files.path(), on_cpu({.kv_cache = cache.c_str(), .on_log = on_log, .user = &log})).get());
        ASSERT_TRUE(ok(kerf_chat_load(second.chat.get(), file.c_str(), nullptr)));
        ASSERT_TRUE(ok(second.ask("More", {.max_tokens = 4})));
        EXPECT_EQ(second.info.prompt_tokens, first.info.prompt_tokens);
        EXPECT_EQ(second.info.reused_tokens, cache == "auto" ? first.info.reused_tokens : 0);
        EXPECT_EQ(static_cast<bool>(mentions(log, {"anew"})), cache == "fp8") << log;
    }
}

TEST(Api, AChatCanBeSavedAfterItsModelsFilesAreGone) {
    const ScriptedModel files;
    const TempFolder folder;
    const std::string file = folder.path() / "chat.kerf";
    Client first(open(files.path()).get()), second(open(files.path()).get());
    std::filesystem::remove(files.folder.path() / "model.safetensors");
    ASSERT_TRUE(ok(first.ask("Hi")));
    EXPECT_TRUE(ok(kerf_chat_save(first.chat.get(), file.c_str(), nullptr)));
    EXPECT_TRUE(refused(kerf_chat_save(second.chat.get(), file.c_str(), nullptr), KERF_INVALID_ARGUMENT, {"is empty"}));
    EXPECT_TRUE(ok(kerf_chat_load(second.chat.get(), file.c_str(), nullptr)));
    EXPECT_EQ(second.history(), first.history());
}

TEST(Api, AMessageShowsImagesAndOneThatIsOfNoUseStaysOutOfTheHistory) {
    const ChatModel files("qwen3_5_vision");
    const std::string png = read_file("tests/data/images/wide.png");
    const kerf_image whole{png.data(), png.size()}, cut{png.data(), 99};
    const auto add = [](const Client& client, const kerf_image& image) {
        const kerf_message message{sizeof message, nullptr, "Hi", &image, 1};
        return kerf_chat_add(client.chat.get(), &message);
    };
    const auto model = open(files.path(), on_cpu({.image_tokens = 15}));
    kerf_model_info info = sized<kerf_model_info>();
    ASSERT_TRUE(ok(kerf_model_get_info(model.get(), &info)));
    EXPECT_EQ(info.image_tokens, 15);

    Client seeing(model.get()), reading(model.get()), copy(model.get());
    EXPECT_TRUE(refused(add(seeing, cut), KERF_BAD_FILE, {"images[0]", "cut short"}));
    EXPECT_EQ(seeing.history(), "[]");
    ASSERT_TRUE(ok(add(seeing, whole)));
    ASSERT_TRUE(ok(kerf_chat_set_history(copy.chat.get(), seeing.history().c_str())));
    ASSERT_TRUE(ok(reading.ask("Hi", {.max_tokens = 3})));
    auto other = std::async(std::launch::async, [&] { return copy.reply({.max_tokens = 3}); });
    ASSERT_TRUE(ok(seeing.reply({.max_tokens = 3})));
    EXPECT_EQ(other.get(), KERF_OK);
    EXPECT_EQ(seeing.info.prompt_tokens, reading.info.prompt_tokens + 2 * 5);
    EXPECT_EQ(copy.history(), seeing.history());

    EXPECT_TRUE(refused(add(Client(open(files.path(), on_cpu({.image_tokens = -1})).get()), whole), KERF_UNSUPPORTED,
                        {"takes no images"}));
}

}  // namespace
}  // namespace kerf::test
