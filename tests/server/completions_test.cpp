// The fields of a request, and the shapes of its reply.
#include <algorithm>
#include <cmath>

#include "base/os/files.h"
#include "runtime/images/image_file.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

std::string content(const HttpResponse& response) { return response.choice()["message"]["content"].string("content"); }
std::string finish(const HttpResponse& response) { return response.choice()["finish_reason"].string("finish_reason"); }
int64_t usage(const HttpResponse& response, const char* name) { return response.json()["usage"][name].integer(name); }

// The choice of each chunk that has one.
Json::Array choices(const HttpResponse& stream) {
    Json::Array found;
    for (const Json& chunk : stream.chunks())
        for (const Json& choice : chunk["choices"].array("choices")) found.push_back(choice);
    return found;
}

std::string deltas(const HttpResponse& stream) {
    std::string lines;
    for (const Json& choice : choices(stream)) lines += choice["delta"].dump() + choice["finish_reason"].dump() + "\n";
    return lines;
}

class Completions : public ::testing::Test {
protected:
    HttpResponse ask(std::string_view fields) const { return server_.post(kChat, chat("Hi", fields)); }
    HttpResponse complete(std::string_view body) const { return server_.exchange(http_request("POST", kText, body)); }

    ScriptedModel model_;
    Server server_{model_.path(), {"--ctx", "256"}};
};

TEST(Usage, CountsTheDraftsThatWereAcceptedAndRejected) {
    const ScriptedModel model({"a", "b", "c"});
    const Server server(model.path(), {"--ctx", "256", "--draft-tokens", "3"});
    const HttpResponse response =
        server.exchange(http_request("POST", kText, R"({"prompt": "bcab??abc", "max_tokens": 5})"));
    const Json details = response.json()["usage"]["completion_tokens_details"];
    // The reply is "abcab". Lookup drafts "b??" after its first token, and "a" after its third.
    EXPECT_EQ(details["accepted_prediction_tokens"], 2);
    EXPECT_EQ(details["rejected_prediction_tokens"], 2);
}

TEST_F(Completions, AWholeReplyHasOpenAisShape) {
    const HttpResponse response = ask(R"({"model": "gpt-4o"})");
    const Json body = response.json();
    EXPECT_EQ(response.headers.at("Content-Type"), "application/json");
    EXPECT_TRUE(body["id"].string("id").starts_with("chatcmpl-"));
    EXPECT_TRUE(body["object"] == "chat.completion" && body["model"] == model_.path() && body["created"].is_integer());
    EXPECT_EQ(body["choices"].dump(), R"([{"index":0,"message":{"role":"assistant","content":"Hello there!"},)"
                                      R"("logprobs":null,"finish_reason":"stop"}])");
    EXPECT_EQ(body["usage"].dump(), R"({"prompt_tokens":20,"completion_tokens":4,"total_tokens":24,)"
                                    R"("prompt_tokens_details":{"cached_tokens":0},)"
                                    R"("completion_tokens_details":{"reasoning_tokens":0,)"
                                    R"("accepted_prediction_tokens":0,"rejected_prediction_tokens":0}})");
    EXPECT_NE(ask("{}").json()["id"], body["id"]);
}

TEST_F(Completions, AStreamGivesTheRoleThenEachTokenThenTheReason) {
    const HttpResponse stream = ask(R"({"stream": true})");
    EXPECT_TRUE(stream.headers.at("Content-Type").starts_with("text/event-stream"));
    EXPECT_EQ(deltas(stream), R"({"role":"assistant","content":""}null
{"content":"Hello"}null
{"content":" there"}null
{"content":"!"}null
{}"stop"
)");
    const Json::Array chunks = stream.chunks();
    for (const Json& chunk : chunks)
        EXPECT_TRUE(chunk["id"] == chunks[0]["id"] && chunk["object"] == "chat.completion.chunk" &&
                    chunk["usage"].is_null());
}

TEST_F(Completions, AStreamEndsWithItsUsageIfAsked) {
    const Json last = ask(R"({"stream": true, "stream_options": {"include_usage": true}})").chunks().back();
    EXPECT_EQ(last["choices"].dump(), "[]");
    EXPECT_EQ(last["usage"]["total_tokens"].dump(), "24");
}

TEST_F(Completions, LimitsAndStopStringsEndAReply) {
    for (const auto& [fields, reply] : std::map<std::string, std::string>{
             {R"({"max_tokens": 2})", "Hello there|length"},
             {R"({"max_completion_tokens": 1, "max_tokens": 2})", "Hello|length"},
             {R"({"max_tokens": 0})", "|length"},
             {R"({"max_tokens": 100000})", "Hello there!|stop"},
             {R"({"stop": "o th"})", "Hell|stop"},
             {R"({"stop": ["never", "!"]})", "Hello there|stop"},
             {R"({"ignore_eos": true, "max_tokens": 5})", "Hello there!<|im_end|>Hello|length"}}) {
        const HttpResponse response = ask(fields);
        EXPECT_EQ(content(response) + "|" + finish(response), reply) << fields;
    }
    const HttpResponse full = ask(R"({"ignore_eos": true})");
    EXPECT_EQ(finish(full), "length");
    EXPECT_EQ(usage(full, "total_tokens"), 256);
}

TEST_F(Completions, ASeedRepeatsADrawAndTheFiltersNarrowIt) {
    const auto hot = [&](const char* field) {
        return content(ask(text(R"({{"temperature": 100, "max_tokens": 30, "ignore_eos": true, {}}})", field)));
    };
    EXPECT_EQ(hot(R"("seed": 1)"), hot(R"("seed": 1)"));
    EXPECT_NE(hot(R"("seed": 1)"), hot(R"("seed": 2)"));
    for (const char* unseeded : {R"("seed": null)", R"("seed": -1)"}) EXPECT_NE(hot(unseeded), hot(unseeded));
    for (const char* filter :
         {R"("top_k": 1)", R"("top_k": 1.0)", R"("top_p": 0.001)", R"("top_p": 0)", R"("min_p": 0.99)"})
        EXPECT_TRUE(hot(filter).starts_with("Hello there!<|im_end|>Hello there!")) << filter;
}

TEST_F(Completions, PenaltiesApplyToTheirOwnRequestAlone) {
    // Each draw costs a token 1.9 of its lead of 16, so it loses after nine draws, or after eight with presence.
    const auto greetings = [&](const char* fields) {
        Json body = chat("Hi", fields);
        body.set("ignore_eos", true);
        body.set("max_tokens", 40);
        const std::string reply = content(server_.post(kChat, body));
        return std::ranges::count(reply, '!');
    };
    EXPECT_EQ(greetings(R"({"frequency_penalty": 1.9})"), 9);
    EXPECT_EQ(greetings(R"({"frequency_penalty": 1.9, "presence_penalty": 2})"), 8);
    EXPECT_EQ(greetings("{}"), 10);
}

TEST_F(Completions, LogprobsAreThoseOfTheModel) {
    // One logit is 16 and the others, of the 263 tokens that exist, are 0.
    const double log_sum = std::log(std::exp(ScriptedModel::kLogit) + 262.0);
    const Json logprobs = ask(R"({"logprobs": true, "top_logprobs": 2, "temperature": 0.5})").choice()["logprobs"];
    const Json::Array& tokens = logprobs["content"].array("content");
    ASSERT_EQ(tokens.size(), 3U);
    EXPECT_EQ(tokens[2]["token"].dump() + tokens[2]["bytes"].dump(), R"("!"[33])");
    for (const Json& token : tokens) {
        const Json::Array& top = token["top_logprobs"].array("top_logprobs");
        ASSERT_EQ(top.size(), 2U);
        EXPECT_TRUE(top[0]["token"] == token["token"] && top[0]["logprob"] == token["logprob"]);
        // The tuned kernels may round the logit to 16 bits.
        EXPECT_NEAR(top[1]["logprob"].number("logprob"), -log_sum, 0.1);
        EXPECT_NEAR(token["logprob"].number("logprob") / (ScriptedModel::kLogit - log_sum), 1, 0.1);
    }

    Json::Array streamed;
    for (const Json& choice : choices(ask(R"({"logprobs": true, "top_logprobs": 2, "stream": true})")))
        if (!choice["logprobs"].is_null())
            for (const Json& token : choice["logprobs"]["content"].array("content")) streamed.push_back(token);
    EXPECT_EQ(Json(streamed).dump(), Json(tokens).dump());
}

TEST_F(Completions, TextIsCompletedFromAStringOrFromTokens) {
    const HttpResponse response = complete(R"({"prompt": "<|im_start|>abc", "logprobs": 0})");
    EXPECT_TRUE(response.json()["object"] == "text_completion");
    EXPECT_EQ(response.choice()["text"].dump(), R"("Hello there!")");
    EXPECT_EQ(response.choice()["logprobs"]["tokens"].dump(), R"(["Hello"," there","!"])");
    EXPECT_EQ(response.choice()["logprobs"]["text_offset"].dump(), "[0,5,11]");
    EXPECT_EQ(usage(response, "prompt_tokens"), 4);
    for (const char* body : {R"({"prompt": [97, 260]})", R"({"prompt": [[260]]})"})
        EXPECT_EQ(complete(body).choice()["text"].dump(), R"(" there!")") << body;
    EXPECT_EQ(usage(complete(R"({"prompt": ["a"], "ignore_eos": true})"), "completion_tokens"), 16);

    std::string streamed;
    for (const Json& choice : choices(complete(R"({"prompt": "a", "stream": true})")))
        streamed += choice["text"].string("text") + "|";
    EXPECT_EQ(streamed, "Hello| there|!||");
}

TEST_F(Completions, AMalformedPromptIsRefused) {
    for (const char* prompt : {"null", R"("")", "[]", R"(["a", 7])", R"(["a", ""])", "[288]", "[-1]", "[1.5]", "7"})
        EXPECT_TRUE(is_error(complete(text(R"({{"prompt": {}}})", prompt)), 400, {"prompt"})) << prompt;
}

TEST_F(Completions, AFieldThatWouldChangeTheResultIsRefusedByName) {
    const Json fields = Json::parse(R"({
        "best_of": 3, "echo": true,
        "functions": [{"name": "f"}], "modalities": ["audio"], "min_tokens": 4, "guided_json": {}, "prompt": "a"})",
                                    "");
    for (const auto& [name, value] : fields.object("")) {
        const HttpResponse response = ask(Json(Json::Object{{name, value}}).dump());
        EXPECT_TRUE(is_error(response, 400, {name, "not supported"}));
        EXPECT_EQ(response.json()["error"]["param"].dump(), Json(name).dump());
    }
}

TEST_F(Completions, FieldsThatAskForNothingAreAccepted) {
    EXPECT_EQ(content(ask(R"({"n": 1, "logit_bias": {}, "response_format": {"type": "text"}, "user": "u", "stop": [],
        "tools": [], "tool_choice": "auto", "top_k": -1, "logprobs": false, "length_penalty": 1.0, "audio": null,
        "verbosity": "low", "prompt_cache_options": {"ttl": "30m"}, "stream_options": {"include_obfuscation": true}})")),
              "Hello there!");
}

TEST_F(Completions, EachChoiceDrawsByItselfAndThePromptCountsOnce) {
    const auto hot = [&](const char* fields) {
        return ask(text(R"({{"temperature": 100, "max_tokens": 9, "ignore_eos": true, {}}})", fields));
    };
    const HttpResponse both = hot(R"("seed": 5, "n": 2)");
    const Json::Array drawn = both.json()["choices"].array("choices");
    ASSERT_EQ(drawn.size(), 2U);
    EXPECT_EQ(drawn[0]["message"]["content"], content(hot(R"("seed": 5)")));
    EXPECT_NE(drawn[0]["message"], drawn[1]["message"]);
    EXPECT_EQ(usage(both, "prompt_tokens"), 20);
    EXPECT_EQ(usage(both, "completion_tokens"), 18);
}

TEST_F(Completions, AListOfPromptsGetsItsChoicesInOrder) {
    for (const char* stream : {"false", "true"}) {
        const HttpResponse response = complete(text(R"({{"prompt": [[260], "a"], "n": 2, "stream": {}}})", stream));
        std::vector<std::string> texts(4);
        for (const Json& choice :
             *stream == 't' ? choices(response) : Json::Array(response.json()["choices"].array("")))
            texts.at(choice["index"].integer("index")) += choice["text"].string("text");
        EXPECT_EQ(join(texts, "|"), " there!| there!|Hello there!|Hello there!");
    }
}

TEST_F(Completions, AWrongValueIsRefusedByName) {
    for (const char* field : {R"("temperature": -1)",
                              R"("temperature": "hot")",
                              R"("temperature": NaN)",
                              R"("top_p": 1.5)",
                              R"("max_tokens": -1)",
                              R"("max_tokens": 1.5)",
                              R"("max_tokens": 99999999999)",
                              R"("stream": "yes")",
                              R"("stop": [1])",
                              R"("stop": "")",
                              R"("seed": "x")",
                              R"("top_logprobs": 2)",
                              R"("model": 3)",
                              R"("stream_options": {"include_usage": 1})",
                              R"("stream_options": {"more": true})",
                              R"("messages": [])",
                              R"("messages": "Hi")",
                              R"("messages": [{"role": "king", "content": "Hi"}])",
                              R"("messages": [{"role": "assistant", "function_call": {"name": "f"}}])",
                              R"("tools": 3)",
                              R"("tool_choice": "required")",
                              R"("reasoning_effort": "great")",
                              R"("chat_template_kwargs": [])"}) {
        const std::string body = text(R"({{"messages": [{{"role": "user", "content": "Hi"}}], {}}})", field);
        EXPECT_TRUE(is_error(server_.exchange(http_request("POST", kChat, body)), 400, {split(field, '"')[1]}))
            << field;
    }
}

TEST_F(Completions, ABodyThatIsNoJsonObjectIsRefused) {
    for (const char* body : {"", "{", "[]", "null", "{} {}", "{\"prompt\": \"\xff\"}", R"({"prompt": "\ud8)"})
        EXPECT_TRUE(is_error(complete(body), 400)) << body;
    EXPECT_TRUE(is_error(complete(std::string(100'000, '[')), 400, {"128 levels"}));
}

TEST_F(Completions, APromptOverTheContextIsRefusedWithBothNumbersEvenInAStream) {
    const HttpResponse response = server_.post(kChat, chat(std::string(282, 'a'), R"({"stream": true})"));
    EXPECT_TRUE(is_error(response, 400, {"256 tokens", "300 tokens"}));
    EXPECT_TRUE(response.json()["error"]["code"] == "context_length_exceeded");
    EXPECT_EQ(content(server_.post(kChat, chat(std::string(237, 'a')))), "Hello");
}

TEST(Images, CountAsTokensAndAreNotReadAgain) {
    const ChatModel model("qwen3_5_vision");
    const Server server(model.path());
    const auto show = [&](const std::vector<std::string>& urls) {
        Json::Array parts;
        for (const std::string& url : urls) parts.emplace_back(Json::Object{{"type", "image_url"}, {"image_url", url}});
        parts.emplace_back(Json::Object{{"type", "text"}, {"text", "Hi"}});
        const Json message = Json::Object{{"role", "user"}, {"content", parts}};
        return server.post(kChat, Json::Object{{"messages", Json::Array{message}}, {"max_tokens", 2}});
    };
    const auto count = [](const Json& tokens) { return tokens.integer("a count"); };
    const std::string url = ImageFile(read_file("tests/data/images/wide.png")).url("wide.png");
    EXPECT_EQ(count(show({url}).json()["usage"]["prompt_tokens"]),
              count(show({}).json()["usage"]["prompt_tokens"]) + 32);
    EXPECT_GT(count(show({url}).json()["usage"]["prompt_tokens_details"]["cached_tokens"]), 32);
    EXPECT_TRUE(is_error(show({url, url.substr(0, 200)}), 400, {"image 2", "cut short"}));
    EXPECT_TRUE(is_error(show({"photo.png"}), 400, {"fetches no"}));
}

TEST_F(Completions, AnImageIsRefusedByAModelWithoutVision) {
    EXPECT_TRUE(is_error(ask(R"({"messages": [{"role": "user", "content": [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]}]})"),
                         400, {"image"}));
}

TEST_F(Completions, AWholeNumberMayBeWrittenAsAFloat) {
    EXPECT_EQ(content(ask(R"({"max_tokens": 2.0})")), "Hello there");
    for (const char* fields : {R"({"max_tokens": 2.5})", R"({"max_tokens": -1.0})", R"({"seed": 1e18})"})
        EXPECT_TRUE(is_error(ask(fields), 400, {"whole number"})) << fields;
}

TEST_F(Completions, ToolsAreRefusedIfTheTemplateWouldDropThem) {
    EXPECT_TRUE(is_error(ask(R"({"tools": [{"type": "function", "function": {"name": "f"}}]})"), 400, {"no tools"}));
    EXPECT_TRUE(is_error(ask(R"({"messages": [{"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}, {"role": "tool", "content": "7"}]})"),
                         400, {"drop", "tool_calls"}));
}

TEST(Reasoning, ComesApartFromTheAnswerAndCanBeLimited) {
    const ScriptedModel model(kThinkingScript);
    const Server server(model.path());
    const auto message = [&](const char* fields) {
        return server.post(kChat, chat("Hi", fields)).choice()["message"].dump();
    };
    EXPECT_EQ(message("{}"), R"({"role":"assistant","content":"Yes","reasoning_content":"one two three"})");
    EXPECT_TRUE(mentions(message(R"({"thinking_token_budget": 2})"), {R"("Yes")", R"("one two")"}));
    for (const char* off :
         {R"({"reasoning_effort": "none"})", R"({"chat_template_kwargs": {"enable_thinking": false}})"})
        EXPECT_EQ(message(off), R"({"role":"assistant","content":"Yes"})");
    EXPECT_TRUE(mentions(deltas(server.post(kChat, chat("Hi", R"({"stream": true})"))),
                         {R"({"reasoning_content":"one"})", R"({"content":"Yes"})"}));
}

TEST(Reasoning, IsCountedAndHasNoLogprobs) {
    const ScriptedModel model({"<think>", "one", " two", "</think>", "\n", "think", " of", " it", "<|im_end|>"});
    const Server server(model.path());
    const auto spellings = [&](const char* fields) {
        const HttpResponse response = server.post(kChat, chat("Hi", fields));
        EXPECT_EQ(response.json()["usage"]["completion_tokens_details"]["reasoning_tokens"], 3);  // with </think>
        const Json tokens = response.choice()["logprobs"]["content"];
        std::string joined;
        for (const Json& token : tokens.array("content")) joined += token["token"].string("token") + "|";
        return joined;
    };
    EXPECT_EQ(spellings(R"({"logprobs": true})"), "think| of| it|");
    EXPECT_EQ(spellings(R"({"logprobs": true, "stop": "f it"})"), "think| of|");
    EXPECT_EQ(spellings(R"({"logprobs": true, "stop": "k of course"})"), "think| of| it|");
}

TEST(Defaults, FromTheFlagsHoldWhereARequestIsSilent) {
    const ScriptedModel model(kThinkingScript);
    const Server server(model.path(), {"--think", "off", "--system", "Be brief", "-n", "3"});
    EXPECT_EQ(content(server.post(kChat, chat("Hi"))), "Yes");

    const HttpResponse thinking = server.post(kChat, chat("Hi", R"({"reasoning_effort": "high"})"));
    EXPECT_EQ(thinking.choice()["message"]["reasoning_content"].dump(), R"("one two")");
    EXPECT_EQ(usage(thinking, "prompt_tokens"),
              std::ssize(ScriptedModel::prompt({{"system", "Be brief"}, {"user", "Hi"}})));

    const HttpResponse own = server.post(kChat, chat("", R"({"reasoning_effort": "high", "max_tokens": 20,
        "messages": [{"role": "developer", "content": "A"}, {"role": "user", "content": "Hi"}]})"));
    EXPECT_EQ(content(own), "Yes");
    EXPECT_EQ(usage(own, "prompt_tokens"), std::ssize(ScriptedModel::prompt({{"system", "A"}, {"user", "Hi"}})));
}

TEST(Characters, ThatSpanTokensAreStreamedWhole) {
    const ScriptedModel model({"\xE2", "\x82", "\xAC", "\xFF", "<|im_end|>"});
    EXPECT_TRUE(mentions(deltas(Server(model.path()).post(kChat, chat("Hi", R"({"stream": true, "logprobs": true})"))),
                         {R"({"content":"€"})", "{\"content\":\"\uFFFD\"}"}));
}

TEST(AModelWithoutATemplate, StillCompletesText) {
    const ScriptedModel model;
    std::filesystem::remove(model.folder.path() / "chat_template.jinja");
    const Server server(model.path());
    EXPECT_TRUE(is_error(server.post(kChat, chat("Hi")), 400, {"no chat template", kText}));
    EXPECT_EQ(server.post(kText, Json::Object{{"prompt", "a"}}).choice()["text"].dump(), R"("Hello there!")");
}

class Tools : public ::testing::Test {
protected:
    Tools() {
        model_.folder.write(
            "chat_template.jinja",
            "{% if tools %}Use <tool_call> for {{ tools | tojson }}{% endif %}"
            "{% for m in messages %}<|im_start|>{{ m.content }}"
            "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}<|im_end|>{% endfor %}");
        server_ = std::make_unique<Server>(model_.path());
    }

    HttpResponse ask(std::string_view fields, const std::string& description = "") const {
        Json body = chat("Hi", fields);
        const Json schema =
            Json::parse(R"({"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}})", "");
        const Json function = Json::Object{{"name", "weather"}, {"description", description}, {"parameters", schema}};
        body.set("tools", Json::Array{Json::Object{{"type", "function"}, {"function", function}}});
        return server_->post(kChat, body);
    }

    ScriptedModel model_{{"<tool_call>\n<function=weather>\n<parameter=city>\n", "Par", "is", "\n</parameter>\n",
                          "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>",
                          "\n<tool_call>\n<function=weather>\n</function>\n</tool_call>", "<|im_end|>"}};
    std::unique_ptr<Server> server_;
};

TEST_F(Tools, CallsHaveIdsAndTypedArguments) {
    const HttpResponse response = ask("{}");
    const Json message = response.choice()["message"];
    const Json::Array& calls = message["tool_calls"].array("tool_calls");
    ASSERT_EQ(calls.size(), 2U);
    EXPECT_EQ(finish(response), "tool_calls");
    EXPECT_TRUE(message["content"].is_null() && calls[0]["type"] == "function" && calls[0]["id"] != calls[1]["id"]);
    EXPECT_TRUE(calls[0]["function"]["name"] == "weather");
    EXPECT_EQ(Json::parse(calls[0]["function"]["arguments"].string(""), "").dump(), R"({"city":"Paris","days":3})");
    EXPECT_EQ(calls[1]["function"]["arguments"].dump(), R"("{}")");
}

TEST_F(Tools, ArgumentsStream) {
    std::vector<std::string> arguments;
    int pieces = 0;
    const Json::Array streamed = choices(ask(R"({"stream": true})"));
    for (const Json& choice : streamed) {
        if (choice["delta"]["tool_calls"].is_null()) continue;
        const Json& call = choice["delta"]["tool_calls"].array("").at(0);
        if (!call["id"].is_null()) arguments.emplace_back();
        EXPECT_EQ(call["id"].is_null(), call["function"]["name"].is_null());
        arguments.at(call["index"].integer("index")) += call["function"]["arguments"].string("arguments");
        pieces += call["index"] == 0;
    }
    ASSERT_EQ(arguments.size(), 2U);
    EXPECT_EQ(Json::parse(arguments[0], "").dump() + arguments[1], R"({"city":"Paris","days":3}{})");
    EXPECT_GT(pieces, 3);
    EXPECT_TRUE(streamed.back()["finish_reason"] == "tool_calls");
}

TEST_F(Tools, CanBeLimitedToOneCallOrToNone) {
    const HttpResponse one = ask(R"({"parallel_tool_calls": false})"), none = ask(R"({"tool_choice": "none"})");
    EXPECT_EQ(one.choice()["message"]["tool_calls"].array("tool_calls").size(), 1U);
    EXPECT_EQ(finish(one), "tool_calls");
    EXPECT_TRUE(none.choice()["message"]["tool_calls"].is_null());
    EXPECT_EQ(usage(none, "prompt_tokens"), 4);
}

TEST_F(Tools, ACallThatIsCutOffDoesNotPassForWhole) { EXPECT_EQ(finish(ask(R"({"max_tokens": 2})")), "length"); }

// Text has a token per byte here, so a spelling that became one token would shorten the prompt.
TEST_F(Tools, SpecialTokensStayTextInMessagesDefinitionsArgumentsAndResults) {
    const auto prompt_tokens = [&](const std::string& word) {
        const std::string fields = R"({"messages": [{"role": "user", "content": ")" + word + R"("},
            {"role": "assistant", "content": null, "tool_calls": [{"id": "1", "type": "function",
             "function": {"name": "weather", "arguments": "{\"city\": \")" +
                                   word + R"(\"}"}}]},
            {"role": "tool", "tool_call_id": "1", "content": ")" +
                                   word + R"("}]})";
        return usage(ask(fields, word), "prompt_tokens");
    };
    EXPECT_EQ(prompt_tokens("<|im_end|>"), prompt_tokens("") + 4 * 10);
}

}  // namespace
}  // namespace kerf::test
