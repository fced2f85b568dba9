// Several threads and chats on one model.
#include <future>
#include <thread>

#include "tests/runtime/api/client.h"

namespace kerf::test {
namespace {

// With this context, a reply that never ends would take hours.
kerf_model_options roomy(int32_t parallel) { return on_cpu({.context = 1 << 20, .parallel = parallel}); }

TEST(Api, AnotherThreadCancelsAReplyAndOneThatWaitsForItsTurn) {
    const auto model = open(ScriptedModel({"x", "y"}).path(), roomy(1));
    const auto stop_first = new_cancel(), stop_second = new_cancel();
    Client first(model.get()), second(model.get());
    first.on_text = [&] {
        auto waiting =
            std::async(std::launch::async, [&] { return second.ask("Me too", {.cancel = stop_second.get()}); });
        EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
        kerf_cancel_set(stop_second.get(), true);
        EXPECT_EQ(waiting.get(), KERF_CANCELLED);
        std::thread(kerf_cancel_set, stop_first.get(), true).join();
        return true;
    };
    EXPECT_EQ(first.ask("Hi", {.cancel = stop_first.get()}), KERF_CANCELLED);
    EXPECT_TRUE(first.history().ends_with(R"("content":"x"}])"));
    EXPECT_EQ(second.history(), R"([{"role":"user","content":"Me too"}])");
    kerf_cancel_set(stop_second.get(), false);
    EXPECT_TRUE(ok(second.reply({.max_tokens = 3, .cancel = stop_second.get()})));
}

TEST(Api, ByDefaultAnotherChatRepliesWhileOneIsUnderWayAndItsCallbackStalls) {
    const auto model = open(ScriptedModel({"x", "y"}).path(), roomy(0));
    Client client(model.get()), other(model.get());
    client.on_text = [&] {
        EXPECT_TRUE(ok(other.ask("Hi", {.max_tokens = 3})));
        EXPECT_TRUE(refused(kerf_chat_drop_reply(client.chat.get()), KERF_INVALID_ARGUMENT, {"busy"}));
        return false;
    };
    EXPECT_EQ(client.ask("Hi"), KERF_CANCELLED);
    EXPECT_EQ(other.answer, "xyx");
}

TEST(Api, TheCacheIsOneContextUnlessMoreIsAskedFor) {
    const ScriptedModel files;
    const auto sizes = [&](int32_t parallel, int32_t cache_tokens) {
        const kerf_model_options options = on_cpu({.context = 128, .parallel = parallel, .cache_tokens = cache_tokens});
        kerf_model_info info = sized<kerf_model_info>();
        EXPECT_TRUE(ok(kerf_model_get_info(open(files.path(), options).get(), &info)));
        return text("{} in {}", info.parallel, info.cache_tokens);
    };
    EXPECT_EQ(sizes(0, 0), "4 in 128");
    EXPECT_EQ(sizes(3, 0), "3 in 384");
    EXPECT_EQ(sizes(3, 192), "3 in 192");
}

TEST(Api, ChatsOnSeveralThreadsAndTwoModelsGetWhatTheyGetAlone) {
    const ChatModel files[] = {ChatModel("qwen3_next"), ChatModel("gpt_oss", kHarmonyTemplate)};
    const Owned<kerf_model> models[] = {open(files[0].path()), open(files[1].path())};
    const auto converse = [](kerf_model* model, int topic) {
        Client client(model, {.system = "Be brief."});
        for (int turn = 0; turn < 3; ++turn) EXPECT_TRUE(ok(client.ask(text("{} {}", topic, turn), {.max_tokens = 6})));
        return client.history();
    };
    std::vector<std::future<std::string>> together(4);
    for (int i = 0; i < 4; ++i) together[i] = std::async(std::launch::async, converse, models[i % 2].get(), i);
    for (int i = 0; i < 4; ++i) EXPECT_EQ(together[i].get(), converse(open(files[i % 2].path()).get(), i));
}

}  // namespace
}  // namespace kerf::test
