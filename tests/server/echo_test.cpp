// A text completion that repeats its prompt, and scores it.
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"

namespace kerf::test {
namespace {

class Echo : public ::testing::Test {
protected:
    HttpResponse complete(std::string_view body) const { return server_.exchange(http_request("POST", kText, body)); }

    ScriptedModel model_;
    Server server_{model_.path(), {"--ctx", "4096"}};
};

TEST_F(Echo, PutsThePromptBeforeEachChoice) {
    const Json body = complete(R"({"prompt": ["é", [97, 260]], "echo": true, "n": 2, "stop": ["é", "!"]})").json();
    std::vector<std::string> texts;
    for (const Json& choice : body["choices"].array("choices")) texts.push_back(choice["text"].string("text"));
    EXPECT_EQ(join(texts, "|"), "éHello there|éHello there|aHello there|aHello there");
    EXPECT_EQ(complete(R"({"prompt": "ab", "echo": true, "max_tokens": 0})").choice()["text"], "ab");
}

TEST_F(Echo, ScoresEveryTokenButTheFirstAndThenTheReply) {
    const Json logprobs =
        complete(R"({"prompt": [97, 260, 98], "echo": true, "logprobs": 1, "max_tokens": 1})").choice()["logprobs"];
    EXPECT_EQ(logprobs["tokens"].dump() + logprobs["text_offset"].dump(), R"(["a","Hello","b","Hello"][0,1,6,7])");
    const Json::Array &values = logprobs["token_logprobs"].array(""), &tops = logprobs["top_logprobs"].array("");
    EXPECT_TRUE(values.at(0).is_null() && tops.at(0).is_null());
    // The tuned kernels may round the logit to 16 bits.
    EXPECT_NEAR(values.at(1).number(""), 0, 1e-3);
    EXPECT_NEAR(values.at(2).number(""), -ScriptedModel::kLogit, 0.1);
    EXPECT_NEAR(tops.at(2)[" there"].number("the likeliest"), 0, 1e-3);
    EXPECT_NEAR(values.at(3).number(""), 0, 1e-3);
}

TEST_F(Echo, ScoresWithoutAReply) {
    const HttpResponse response = complete(R"({"prompt": "abc", "echo": true, "logprobs": 0, "max_tokens": 0})");
    EXPECT_EQ(response.choice()["logprobs"]["tokens"].dump(), R"(["a","b","c"])");
    EXPECT_EQ(response.choice()["finish_reason"], "length");
    EXPECT_EQ(response.json()["usage"]["completion_tokens"], 0);
}

TEST_F(Echo, IsTheFirstChunkOfAStream) {
    std::string seen;
    for (const Json& chunk :
         complete(R"({"prompt": "ab", "echo": true, "logprobs": 0, "max_tokens": 2, "stream": true})").chunks()) {
        const Json& choice = chunk["choices"].array("choices").at(0);
        seen += choice["text"].string("text") + choice["logprobs"]["text_offset"].dump();
    }
    EXPECT_EQ(seen, "ab[0,1]Hello[2] there[7]null");
}

TEST_F(Echo, OfAHugeSizeIsRefused) {
    const Json body = Json::Object{{"prompt", std::string(4000, 'a')}, {"echo", true}, {"logprobs", 20}, {"n", 30}};
    EXPECT_TRUE(is_error(server_.post(kText, body), 400, {"echo", "fewer"}));
}

class EchoOnEveryKindOfState : public ::testing::TestWithParam<std::string> {
protected:
    // Prompts of different `variant` part after 260 tokens.
    Json complete(int length, int variant, const char* salt, bool echo = true) const {
        Json::Array prompt;
        for (int i = 0; i < length; ++i) prompt.emplace_back(10 + (i * i + (i < 260 ? 0 : variant)) % 199);
        const Json body = Json::Object{{"prompt", prompt}, {"echo", echo},       {"logprobs", 1},
                                       {"max_tokens", 1},  {"cache_salt", salt}, {"ignore_eos", true}};
        return server_.post(kText, body).json();
    }

    static const Json& logprobs(const Json& response) { return response["choices"].array("choices").at(0)["logprobs"]; }
    static int64_t cached(const Json& response) {
        return response["usage"]["prompt_tokens_details"]["cached_tokens"].integer("cached_tokens");
    }

    ChatModel model_{GetParam()};
    Server server_{model_.path(), {"--precise", "--ctx", "512"}};
};

TEST_P(EchoOnEveryKindOfState, AgreesWithDrawsAndWithAColdRunWhereAPrefixIsCached) {
    constexpr int kLength = 270;
    constexpr double kRounding = 1e-4;  // f32 throughout

    complete(kLength, 1, "warm", /*echo=*/false);  // this leaves its pages, and no scores
    const Json first = complete(kLength, 1, "warm");
    complete(kLength, 2, "warm");
    const Json warm = complete(kLength, 3, "warm"), cold = complete(kLength, 3, "cold");
    EXPECT_EQ(cached(first), 0);
    EXPECT_EQ(cached(warm), 192);  // the last token of the fourth page scores the first of the fifth
    EXPECT_EQ(cached(cold), 0);

    const Json::Array &got = logprobs(warm)["token_logprobs"].array(""),
                      &want = logprobs(cold)["token_logprobs"].array("");
    ASSERT_EQ(got.size(), kLength + 1U);
    for (size_t i = 1; i < got.size(); ++i) EXPECT_NEAR(got[i].number(""), want.at(i).number(""), kRounding) << i;

    for (const int length : {1, 64, 256, 269}) {
        const Json drawn = logprobs(complete(length, 3, "cold", /*echo=*/false));
        const Json& likeliest = logprobs(warm)["top_logprobs"].array("").at(length).object("").at(0).second;
        EXPECT_NEAR(likeliest.number(""), drawn["token_logprobs"].array("").at(0).number(""), kRounding) << length;
    }
}

INSTANTIATE_TEST_SUITE_P(Server, EchoOnEveryKindOfState, ::testing::Values("llama", "qwen3_5_text", "gpt_oss"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace kerf::test
