// The options of a reply: sampling, constraints, calls and drafts.
#include "tests/runtime/api/client.h"

namespace kerf::test {
namespace {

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

TEST(Api, AToolChoiceOfNoneHidesTheToolsForOneReply) {
    const ScriptedModel files;
    files.folder.write("chat_template.jinja", "{% if tools %}<tool_call>{% endif %}{{ messages[-1].content }}");
    Client client(open(files.path()).get(), {.tools = R"([{"name": "add"}])"});
    ASSERT_TRUE(ok(client.ask("Hi", {.max_tokens = 1, .tool_choice = "none"})));
    EXPECT_EQ(client.info.prompt_tokens, 2);
    ASSERT_TRUE(ok(client.ask("Hi", {.max_tokens = 1})));
    EXPECT_GT(client.info.prompt_tokens, 2);
}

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

}  // namespace
}  // namespace kerf::test
