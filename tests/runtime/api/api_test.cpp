// kerf.h, through the shared library.
#include <kerf.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/os/files.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/embedding_model.h"
#include "tests/runtime/scripted_adapter.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

template <class Struct>
Struct sized(Struct value = {}) {
    value.size = sizeof value;
    return value;
}

::testing::AssertionResult ok(kerf_status status) {
    if (status == KERF_OK) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << status << ": " << kerf_last_error();
}

::testing::AssertionResult refused(kerf_status status, kerf_status expected,
                                   std::initializer_list<std::string_view> words) {
    if (status != expected) return ::testing::AssertionFailure() << status << ": " << kerf_last_error();
    return mentions(kerf_last_error(), words);
}

kerf_model_options on_cpu(kerf_model_options options = {}) {
    options.devices = "cpu";
    options.threads = 2;
    if (!options.context) options.context = 1024;
    return sized(options);
}

Owned<kerf_model> open(const std::filesystem::path& path, const kerf_model_options& options = on_cpu()) {
    kerf_model* model = nullptr;
    EXPECT_TRUE(ok(kerf_model_open(path.c_str(), &options, &model)));
    return {model, kerf_model_free};
}

Owned<kerf_cancel> new_cancel() {
    kerf_cancel* cancel = nullptr;
    EXPECT_TRUE(ok(kerf_cancel_new(&cancel)));
    return {cancel, kerf_cancel_free};
}

// A chat, and what its callbacks have heard of the last reply.
struct Client {
    explicit Client(kerf_model* model, kerf_chat_options chat_options = {}) {
        kerf_chat* made = nullptr;
        chat_options.size = sizeof chat_options;
        EXPECT_TRUE(ok(kerf_chat_new(model, &chat_options, &made)));
        chat.reset(made);
    }

    template <std::string Client::*Part>
    static bool hear(const char* text, size_t size, void* user) {
        Client& self = *static_cast<Client*>(user);
        EXPECT_EQ(text[size], '\0');
        (self.*Part).append(text, size);
        return !self.on_text || self.on_text();
    }

    kerf_reply_options listening(kerf_reply_options options) {
        answer = reasoning = "";
        options.on_answer = hear<&Client::answer>;
        options.on_reasoning = hear<&Client::reasoning>;
        options.user = this;
        return sized(options);
    }

    kerf_status reply(const kerf_reply_options& options = {}) {
        const kerf_reply_options whole = listening(options);
        return kerf_chat_reply(chat.get(), &whole, &info);
    }

    kerf_status ask(const std::string& text, const kerf_reply_options& options = {}) {
        const kerf_message message{sizeof message, nullptr, text.c_str()};
        EXPECT_TRUE(ok(kerf_chat_add(chat.get(), &message)));
        return reply(options);
    }

    std::string history() const {
        const char* messages = "";
        EXPECT_TRUE(ok(kerf_chat_get_history(chat.get(), &messages)));
        return messages;
    }

    Owned<kerf_chat> chat{nullptr, kerf_chat_free};
    std::string answer, reasoning;
    std::function<bool()> on_text;
    kerf_reply_info info = sized<kerf_reply_info>();
};

TEST(Api, AnAnswerCanBeHeldToASchemaOrAGrammarAndItsTokensBiased) {
    const Owned<kerf_model> model = open(ScriptedModel(kThinkingScript).path());
    Client client(model.get());
    ASSERT_TRUE(ok(client.ask("Hi", {.json_schema = R"({"const": [7]})"})));
    EXPECT_EQ(client.answer, "[7]");
    const kerf_token_bias bias{'y', 50};
    const kerf_reply_options options =
        client.listening({.grammar = "root ::= [x-z]{3}", .logit_bias = &bias, .logit_bias_count = 1});
    ASSERT_TRUE(ok(kerf_complete(model.get(), "Hi", &options, nullptr)));
    EXPECT_EQ(client.answer, "yyy");

    const std::string before = client.history();
    EXPECT_TRUE(refused(client.reply({.json_schema = "{"}), KERF_INVALID_ARGUMENT, {"`json_schema`"}));
    EXPECT_TRUE(refused(client.reply({.json_schema = R"({"if": {}})"}), KERF_UNSUPPORTED, {"#/if"}));
    EXPECT_TRUE(
        refused(client.reply({.grammar = "root ::= [a]", .json_object = true}), KERF_INVALID_ARGUMENT, {"one"}));
    EXPECT_TRUE(refused(client.reply({.tool_choice = "required"}), KERF_INVALID_ARGUMENT, {"no tools"}));
    const kerf_token_bias unknown{ScriptedModel::kVocabulary, 1};
    EXPECT_TRUE(refused(client.reply({.logit_bias = &unknown, .logit_bias_count = 1}), KERF_INVALID_ARGUMENT, {"288"}));
    EXPECT_EQ(client.history(), before);
}

TEST(Api, ACallCanBeDemandedOfAModelThatWouldOnlyAnswer) {
    const ScriptedModel script(kThinkingScript);
    script.folder.write("chat_template.jinja", "{% if tools %}<tool_call>{% endif %}{{ messages[-1].content }}");
    const char* tools =
        R"([{"name": "f", "strict": true, "parameters": {"properties": {"x": {"const": 7}}, "required": ["x"]}},
                            {"name": "g", "parameters": {"properties": {"y": {"const": 8}}, "required": ["y"]}}])";
    Client client(open(script.path()).get(), {.tools = tools});
    const auto call = [](const char* name, const char* arguments, void* user) {
        static_cast<Client*>(user)->answer += name + Json::parse(arguments, "arguments").dump();
    };
    ASSERT_TRUE(ok(client.ask("Go", {.on_tool_call = call, .tool_choice = "g"})));
    EXPECT_EQ(client.answer, R"(g{"y":8})");
    EXPECT_EQ(client.info.finish, KERF_FINISH_TOOL_CALLS);
    const kerf_token_bias not_g{'g', -100};
    ASSERT_TRUE(ok(client.ask("Go", {.on_tool_call = call,
                                     .one_tool_call = true,
                                     .tool_choice = "required",
                                     .logit_bias = &not_g,
                                     .logit_bias_count = 1})));
    EXPECT_EQ(client.answer, R"(f{"x":7})");
    EXPECT_TRUE(refused(client.ask("Go", {.tool_choice = "h"}), KERF_INVALID_ARGUMENT, {"not among the tools"}));
}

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

TEST(Api, EachTokenComesWithItsLogProbabilityAndItsRivals) {
    const Owned<kerf_model> model = open(ScriptedModel().path());
    std::vector<kerf_token_logprob> heard;
    const auto hear = [](const kerf_token_logprob* drawn, const kerf_token_logprob* top, size_t count, void* user) {
        ASSERT_EQ(count, 2);
        EXPECT_EQ(top[0].token, drawn->token);
        EXPECT_NEAR(top[1].logprob, drawn->logprob - ScriptedModel::kLogit, 1e-2);
        static_cast<decltype(heard)*>(user)->push_back(*drawn);
    };
    kerf_reply_options options = sized<kerf_reply_options>({.user = &heard, .top_logprobs = 2, .on_token = hear});
    ASSERT_TRUE(ok(kerf_complete(model.get(), "Hi", &options, nullptr)));
    ASSERT_EQ(heard.size(), 3);
    EXPECT_EQ(heard[0].token, ScriptedModel::first_piece);
    options.top_logprobs = 21;
    EXPECT_TRUE(refused(kerf_complete(model.get(), "Hi", &options, nullptr), KERF_INVALID_ARGUMENT, {"top_logprobs"}));
}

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

TEST(Api, RawCompletionTokensAndLogits) {
    const auto model = open(ScriptedModel().path());
    Client client(model.get());
    const char* const stop[] = {"ere"};
    const kerf_reply_options options = client.listening({.stop = stop, .stop_count = 1});
    ASSERT_TRUE(ok(kerf_complete(model.get(), "abc", &options, nullptr)));
    EXPECT_EQ(client.answer, "Hello th");

    std::vector<int32_t> tokens(3, -1);
    size_t count = 0;
    ASSERT_TRUE(ok(kerf_tokenize(model.get(), "a<|im_end|>bc", tokens.data(), 2, &count)));
    EXPECT_EQ(count, 4);
    EXPECT_EQ(tokens, (std::vector<int32_t>{'a', ScriptedModel::turn_end, -1}));

    std::vector<float> logits(ScriptedModel::kVocabulary);
    ASSERT_TRUE(ok(kerf_logits(model.get(), tokens.data(), 2, logits.data(), logits.size(), nullptr)));
    EXPECT_NEAR(logits[ScriptedModel::first_piece], ScriptedModel::kLogit, 1e-3);
    const char* bytes = nullptr;
    ASSERT_TRUE(ok(kerf_token_bytes(model.get(), ScriptedModel::first_piece, &bytes, &count)));
    EXPECT_EQ(std::string(bytes, count), "Hello");
    EXPECT_TRUE(
        refused(kerf_logits(model.get(), tokens.data(), 2, logits.data(), 5, nullptr), KERF_INVALID_ARGUMENT, {"288"}));
    EXPECT_TRUE(refused(kerf_logits(model.get(), tokens.data(), 3, logits.data(), logits.size(), nullptr),
                        KERF_INVALID_ARGUMENT, {"-1"}));
}

TEST(Api, ASeedMakesSamplingRepeatable) {
    const auto model = open(ChatModel("llama").path());
    kerf_sampling sampling = sized<kerf_sampling>();
    ASSERT_TRUE(ok(kerf_model_get_sampling(model.get(), &sampling)));
    EXPECT_EQ(sampling.temperature, 0);
    sampling.temperature = 2;
    const auto reply_with = [&](uint32_t seed) {
        sampling.seed = seed;
        Client client(model.get());
        EXPECT_TRUE(ok(client.ask("Hi", {.sampling = &sampling, .max_tokens = 12})));
        return client.history();
    };
    reply_with(5);  // so that the others reuse the same prefix
    EXPECT_EQ(reply_with(5), reply_with(5));
    EXPECT_NE(reply_with(5), reply_with(6));
    const std::string without_penalty = reply_with(5);
    sampling.repeat_last_n = -1;  // beyond the struct of the first release, and so unread
    sampling.size = offsetof(kerf_sampling, repeat_last_n);
    EXPECT_EQ(reply_with(5), without_penalty);
    sampling.top_p = NAN;
    EXPECT_TRUE(refused(Client(model.get()).ask("Hi", {.sampling = &sampling}), KERF_INVALID_ARGUMENT, {"top_p"}));
}

TEST(Api, OnlyTheCallsOfAWholeReplyAreMadeAndTheirCallbackMayAddResults) {
    const ScriptedModel script(
        {"<tool_call>\n<function=add>\n<parameter=x>\n1", "2\n</parameter>\n</function>\n</tool_call>", "<|im_end|>"});
    script.folder.write("chat_template.jinja", "{% if tools %}<tool_call>{% endif %}{{ messages[-1].content }}");
    const char* tools = R"([{"name": "add", "parameters": {"properties": {"x": {"type": "integer"}}}}])";
    Client client(open(script.path()).get(), {.tools = tools});
    const auto call = [](const char* name, const char* arguments, void* user) {
        const std::string result = text("{} got {}", name, Json::parse(arguments, "arguments")["x"].integer("x"));
        const kerf_message message{sizeof message, "tool", result.c_str()};
        EXPECT_TRUE(ok(kerf_chat_add(static_cast<Client*>(user)->chat.get(), &message)));
    };
    const char* const stop[] = {"2"};
    ASSERT_TRUE(ok(client.ask("Go", {.max_tokens = 1, .on_tool_call = call})));
    EXPECT_FALSE(mentions(client.history(), {"add got"}));
    ASSERT_TRUE(ok(client.ask("Go", {.stop = stop, .stop_count = 1, .on_tool_call = call})));  // it cuts no call
    EXPECT_EQ(client.info.finish, KERF_FINISH_TOOL_CALLS);
    EXPECT_TRUE(client.history().ends_with(
        R"("id":"call_2"}]},{"role":"tool","content":"add got 12","tool_call_id":"call_2"}])"))
        << client.history();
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

TEST(Api, StructsOfTheFirstReleaseStillWork) {
    const ScriptedModel files;
    kerf_model_options options = on_cpu({.parallel = -1});  // beyond its size, so it is not read
    kerf_model_info info{.size = 160, .parallel = 7};
    options.size = 144;
    EXPECT_TRUE(ok(kerf_model_plan(files.path().c_str(), &options, &info)));
    EXPECT_EQ(info.context, 1024);
    EXPECT_EQ(info.parallel, 7);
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

TEST(Api, AToolChoiceOfNoneHidesTheToolsForOneReply) {
    const ScriptedModel files;
    files.folder.write("chat_template.jinja", "{% if tools %}<tool_call>{% endif %}{{ messages[-1].content }}");
    Client client(open(files.path()).get(), {.tools = R"([{"name": "add"}])"});
    ASSERT_TRUE(ok(client.ask("Hi", {.max_tokens = 1, .tool_choice = "none"})));
    EXPECT_EQ(client.info.prompt_tokens, 2);
    ASSERT_TRUE(ok(client.ask("Hi", {.max_tokens = 1})));
    EXPECT_GT(client.info.prompt_tokens, 2);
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

// Programs that are already built depend on these: where each struct ended in the first release.
static_assert(offsetof(kerf_model_options, parallel) == 144 && offsetof(kerf_model_info, cache_tokens) == 160);
static_assert(offsetof(kerf_sampling, repeat_last_n) == 40 && offsetof(kerf_reply_options, json_schema) == 88);
static_assert(offsetof(kerf_reply_info, drafted_tokens) == 40 && offsetof(kerf_chat_options, overflow) == 40);
static_assert(sizeof(kerf_device) == 48 && sizeof(kerf_message) == 40 && sizeof(kerf_image) == 16);

TEST(Api, DraftsAreOnByDefaultAndCounted) {
    const ScriptedModel files({"a", "b", "c"});
    const auto drafts_with = [&](const char* draft) {
        const auto model = open(files.path(), on_cpu({.draft = draft}));
        Client client(model.get());
        EXPECT_TRUE(ok(client.ask("Hi", {.max_tokens = 40})));
        EXPECT_EQ(client.info.accepted_tokens, client.info.drafted_tokens);
        return client.info.drafted_tokens;
    };
    EXPECT_GT(drafts_with(nullptr), 20);
    EXPECT_EQ(drafts_with("off"), 0);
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
