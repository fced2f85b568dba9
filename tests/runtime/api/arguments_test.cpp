// The structs of other releases, and mistakes in arguments.
#include <thread>

#include "tests/runtime/api/client.h"

namespace kerf::test {
namespace {

// Programs that are already built depend on these: where each struct ended in the first release.
static_assert(offsetof(kerf_model_options, parallel) == 144 && offsetof(kerf_model_info, cache_tokens) == 160);
static_assert(offsetof(kerf_sampling, repeat_last_n) == 40 && offsetof(kerf_reply_options, json_schema) == 88);
static_assert(offsetof(kerf_reply_info, drafted_tokens) == 40 && offsetof(kerf_chat_options, overflow) == 40);
static_assert(sizeof(kerf_device) == 48 && sizeof(kerf_message) == 40 && sizeof(kerf_image) == 16);

TEST(Api, StructsOfTheFirstReleaseStillWork) {
    const ScriptedModel files;
    kerf_model_options options = on_cpu({.parallel = -1});  // beyond its size, so it is not read
    kerf_model_info info{.size = 160, .parallel = 7};
    options.size = 144;
    EXPECT_TRUE(ok(kerf_model_plan(files.path().c_str(), &options, &info)));
    EXPECT_EQ(info.context, 1024);
    EXPECT_EQ(info.parallel, 7);
}

TEST(Api, StructsFromALaterReleaseWorkUnlessTheySetWhatIsNew) {
    const ScriptedModel files;
    struct {
        kerf_model_options known = on_cpu();
        int64_t added = 0;
    } options;
    struct {
        kerf_model_info known{};
        int64_t added = 7;
    } info;
    options.known.size = sizeof options;
    info.known.size = sizeof info;
    EXPECT_TRUE(ok(kerf_model_plan(files.path().c_str(), &options.known, &info.known)));
    EXPECT_EQ(info.known.size, sizeof info);
    EXPECT_EQ(info.added, 0);
    options.added = 1;
    EXPECT_TRUE(refused(kerf_model_download(files.path().c_str(), &options.known), KERF_UNSUPPORTED, {"update"}));
    options.known.size = 0;
    EXPECT_TRUE(refused(kerf_model_download(files.path().c_str(), &options.known), KERF_INVALID_ARGUMENT,
                        {"sizeof(kerf_model_options)"}));
}

TEST(Api, MistakesAreStatusesThatNameTheArgument) {
    const ScriptedModel files;
    const auto model = open(files.path());
    Client client(model.get());
    kerf_model* none = nullptr;
    kerf_chat* no_chat = nullptr;
    const kerf_model_options odd = on_cpu({.quantize = "int3"});
    const kerf_chat_options broken = sized<kerf_chat_options>({.tools = "[{"});
    const kerf_status invalid = KERF_INVALID_ARGUMENT;
    EXPECT_TRUE(
        refused(kerf_model_open((files.path() + "/absent").c_str(), nullptr, &none), KERF_NOT_FOUND, {"absent"}));
    EXPECT_TRUE(refused(kerf_model_open(nullptr, nullptr, &none), invalid, {"name"}));
    EXPECT_TRUE(refused(kerf_model_open(files.path().c_str(), &odd, &none), invalid, {"quantize", "int4"}));
    EXPECT_TRUE(refused(kerf_chat_new(nullptr, nullptr, &no_chat), invalid, {"model"}));
    EXPECT_TRUE(refused(kerf_chat_new(model.get(), &broken, &no_chat), invalid, {"tools", "JSON"}));
    EXPECT_TRUE(refused(kerf_chat_reply(nullptr, nullptr, nullptr), invalid, {"chat"}));
    EXPECT_TRUE(refused(client.reply(), invalid, {"empty"}));
    EXPECT_TRUE(refused(kerf_chat_set_history(client.chat.get(), "{}"), invalid, {"messages"}));
    EXPECT_TRUE(refused(kerf_chat_send(client.chat.get(), "\xff", nullptr, nullptr), invalid, {"UTF-8"}));
    std::thread([] { EXPECT_STREQ(kerf_last_error(), ""); }).join();
    kerf_chat_free(no_chat);
    kerf_model_free(none);
}

}  // namespace
}  // namespace kerf::test
