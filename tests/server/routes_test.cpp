// What holds on every route, and the routes that run no model.
#include <fstream>

#include "base/os/files.h"
#include "runtime/images/image_file.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"

namespace kerf::test {
namespace {

constexpr const char* kHi = R"({"messages": [{"role": "user", "content": "Hi"}]})";

const std::map<std::string, std::string> kBodies = {{kChat, kHi},
                                                    {kText, R"({"prompt": "a"})"},
                                                    {"/v1/responses", R"({"input": "Hi"})"},
                                                    {"/v1/messages", kHi},
                                                    {"/v1/messages/count_tokens", kHi},
                                                    {"/tokenize", kHi},
                                                    {"/detokenize", R"({"tokens": [1]})"}};

Json with(const std::string& body, const char* name, Json value) {
    Json result = Json::parse(body, "");
    result.set(name, std::move(value));
    return result;
}

TEST(EveryRoute, HasTheSameGuards) {
    const ScriptedModel model;
    const Server server(model.path(), {"--api-key", "secret", "--served-model-name", "mine"});
    for (const auto& [path, body] : kBodies) {
        SCOPED_TRACE(path);
        const auto post = [&, &to = path](const std::string& content, const std::string& headers) {
            return server.exchange(http_request("POST", to, content, headers));
        };
        const std::string host = "Host: localhost\r\n", key = "x-api-key: secret\r\n";
        EXPECT_EQ(post(body, host + key).status, 200);
        EXPECT_EQ(post(body, host + "x-api-key: none\r\nAuthorization: Bearer secret\r\n").status, 200);
        EXPECT_TRUE(is_error(post(body, host), 401));
        EXPECT_TRUE(is_error(post(body, host + "x-api-key: secre\r\n"), 401));
        EXPECT_TRUE(is_error(post(body, "Host: other.test\r\n" + key), 403));
        EXPECT_TRUE(is_error(post("", host + key + "Origin: http://app.test\r\n"), 403));
        EXPECT_TRUE(is_error(post("", host + key + "Content-Length: 99999999\r\n"), 413));
        EXPECT_TRUE(is_error(post(with(body, "model", "other").dump(), host + key), 404));
        EXPECT_TRUE(is_error(post("[]", host + key), 400));
        EXPECT_TRUE(is_error(server.exchange(http_request("GET", path, "", host + key)), 405));
    }
}

TEST(EveryRoute, SharesOneQueueInWhichEachChoiceHasAPlace) {
    const ScriptedModel endless({"a", "b"});
    const Server server(endless.path(), {"--parallel", "2", "--queue", "0", "--ctx", "65536"});
    EXPECT_TRUE(is_error(server.post(kChat, with(kHi, "n", 3)), 400, {"3 replies", "--queue"}));
    const auto first = server.begin("/v1/messages", Json::parse(kHi, ""));
    server.await_load(1, 0);
    EXPECT_TRUE(is_error(server.post(kChat, with(kHi, "n", 2)), 429));
    const auto second = server.begin("/v1/responses", Json::Object{{"input", "Hi"}});
    server.await_load(2, 0);
    for (const auto& [path, body] : kBodies)
        EXPECT_TRUE(is_error(server.post(path, Json::parse(body, "")), 429)) << path;
}

TEST(EveryRoute, EndsAFailedStreamInItsOwnWay) {
    ScriptedModel model;
    model.damage(ScriptedModel::first_piece);
    const Server server(model.path());
    const auto last_event = [&](const char* path) {
        return server.post(path, with(kBodies.at(path), "stream", true)).typed_events().back();
    };
    EXPECT_EQ(last_event("/v1/messages")["error"]["type"], "api_error");
    EXPECT_EQ(last_event("/v1/responses")["response"]["status"], "failed");
}

TEST(EveryRoute, ShowsTheModelTheSameImage) {
    const ChatModel model("qwen3_5_vision");
    const Server server(model.path());
    const std::string url = ImageFile(read_file("tests/data/images/wide.png")).url("wide.png");
    const auto usage = [&](const char* path, const char* field, const std::string& part) {
        const std::string body = text(R"({{"{}": [{{"role": "user", "content": [{}]}}], "{}": 1,
            "chat_template_kwargs": {{"enable_thinking": true}}}})",
                                      field, part, *field == 'i' ? "max_output_tokens" : "max_tokens");
        return server.post(path, Json::parse(body, "")).json()["usage"];
    };
    usage(kChat, "messages", text(R"({{"type": "image_url", "image_url": {{"url": "{}", "detail": "low"}}}})", url));

    // An image's 32 tokens are reused only for the same pixels.
    const Json response = usage("/v1/responses", "input", text(R"({{"type": "input_image", "image_url": "{}"}})", url));
    EXPECT_GT(response["input_tokens_details"]["cached_tokens"].integer("cached_tokens"), 32);
    const Json message =
        usage("/v1/messages", "messages",
              text(R"({{"type": "image", "source": {{"type": "base64", "data": "{}"}}}})", split(url, ',')[1]));
    EXPECT_GT(message["cache_read_input_tokens"].integer("cache_read_input_tokens"), 32);
}

TEST(EveryRoute, GivesAnImageOfLowDetailFewerTokens) {
    const ChatModel model("qwen3_5_vision");
    std::ofstream(model.path() / "preprocessor_config.json")
        << R"({"patch_size": 4, "merge_size": 2, "size": {"shortest_edge": 300000, "longest_edge": 400000}})";
    const Server server(model.path(), {"--ctx", "8192", "--image-tokens", "5000"});
    const std::string url = ImageFile(read_file("tests/data/images/wide.png")).url("wide.png");
    for (const std::string_view detail : {"low", "high"}) {
        const std::string chat_body = text(R"({{"max_tokens": 0, "messages": [{{"role": "user", "content":
            [{{"type": "image_url", "image_url": {{"url": "{}", "detail": "{}"}}}}]}}]}})",
                                           url, detail);
        const std::string response_body = text(R"({{"max_output_tokens": 0, "input": [{{"role": "user", "content":
            [{{"type": "input_image", "image_url": "{}", "detail": "{}"}}]}}]}})",
                                               url, detail);
        const Json tokens = server.post(kChat, Json::parse(chat_body, "")).json()["usage"]["prompt_tokens"];
        EXPECT_EQ(server.post("/v1/responses", Json::parse(response_body, "")).json()["usage"]["input_tokens"], tokens);
        EXPECT_EQ(tokens.integer("the prompt's tokens") < 64 * 64 + 32, detail == "low") << tokens.dump();
    }
}

TEST(Tokenize, GivesThePromptsIdsAndDetokenizeTheirText) {
    const ScriptedModel model;
    const Server server(model.path(), {"--ctx", "64"});
    const auto post = [&](const char* path, std::string_view body) {
        return server.exchange(http_request("POST", path, body));
    };
    EXPECT_EQ(post("/tokenize", R"({"prompt": "a<|im_end|>", "return_token_strs": true})").body,
              R"({"count":2,"max_model_len":64,"tokens":[97,257],"token_strs":["a","<|im_end|>"]})");
    EXPECT_EQ(post("/tokenize", text(R"({{"prompt": "{}"}})", std::string(1000, 'a'))).json()["count"], 1000);
    const std::vector<int> prompt = ScriptedModel::prompt({{"user", "Hi"}});
    EXPECT_EQ(post("/tokenize", kHi).json()["tokens"], Json::Array(prompt.begin(), prompt.end()));
    EXPECT_EQ(post("/detokenize", R"({"tokens": [97, 257, 226]})").json()["prompt"], "a<|im_end|>\uFFFD");
    EXPECT_TRUE(is_error(post("/detokenize", R"({"tokens": [288]})"), 400, {"tokens", "288"}));
    EXPECT_TRUE(is_error(post("/tokenize", "{}"), 400, {"prompt"}));

    for (const auto& [escaped, meant] :
         std::map<std::string, std::string>{{R"(a\ud83d)", "a\uFFFD"},
                                            {R"(\uDE00\ud83dz)", "\uFFFD\uFFFDz"},
                                            {R"(\ud83d\ud83d\ude00)", "\uFFFD\U0001F600"},
                                            {R"(\\ud83d)", R"(\ud83d)"}}) {
        const Json tokens = post("/tokenize", text(R"({{"prompt": "{}"}})", escaped)).json()["tokens"];
        EXPECT_EQ(server.post("/detokenize", Json::Object{{"tokens", tokens}}).json()["prompt"], meant) << escaped;
    }
}

}  // namespace
}  // namespace kerf::test
