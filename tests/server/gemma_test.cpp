// A tiny Gemma 4 that was taught a few conversations, against transformers (tests/tools/make_gemma_checkpoint.py).
#include "base/os/files.h"
#include "runtime/images/image_file.h"
#include "tests/server/client.h"
#include "tests/support/json.h"

namespace kerf::test {
namespace {

constexpr const char* kArguments = R"({"blade": "rip", "depth": 2})";

class GemmaServer : public ::testing::TestWithParam<const char*> {
protected:
    Json request(const char* lesson) const {
        Json body = recorded_[lesson]["request"];
        body.set("temperature", 0);
        return body;
    }

    // Expects transformers' numbers of tokens, and returns the message.
    Json reply(const char* lesson, const Json& body, const char* finish_reason) const {
        const HttpResponse response = server_.post(kChat, body);
        const Json choice = response.choice(), usage = response.json()["usage"];
        EXPECT_EQ(choice["finish_reason"].string("finish_reason"), finish_reason);
        EXPECT_EQ(usage["prompt_tokens"].integer(""), std::ssize(recorded_[lesson]["prompt"].array("")));
        EXPECT_EQ(usage["completion_tokens"].integer(""), std::ssize(recorded_[lesson]["reply"].array("")));
        return choice["message"];
    }

    const Json recorded_ = read_json("tests/data/gemma/replies.json");
    Server server_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, GemmaServer, ::testing::Values("tests/data/gemma", "tests/data/gemma/model.gguf"),
                         [](const auto& model) { return model.index == 0 ? "safetensors" : "gguf"; });

TEST_P(GemmaServer, ReasonsOnlyIfAsked) {
    const Json plain = reply("question", chat("Cut the oak.", R"({"temperature": 0})"), "stop");
    EXPECT_EQ(plain.dump(), R"({"role":"assistant","content":"With a saw: 锯子 🪚"})");
    for (const Json& body :
         {request("thinking"), chat("Cut the oak.", R"({"temperature": 0, "reasoning_effort": "high"})")}) {
        const Json message = reply("thinking", body, "stop");
        EXPECT_EQ(message["reasoning_content"].string("reasoning_content"), "The rip blade.");
        EXPECT_EQ(message["content"].string("content"), "Along the grain.");
    }
}

TEST_P(GemmaServer, CallsAToolAndGoesOnFromItsResult) {
    Json body = request("call");
    const Json message = reply("call", body, "tool_calls");
    ASSERT_EQ(message["tool_calls"].array("tool_calls").size(), 1U);
    const Json& call = message["tool_calls"].array("tool_calls")[0];
    EXPECT_EQ(message["reasoning_content"].string("reasoning_content"), "The rip blade.");
    EXPECT_TRUE(message["content"].is_null());
    EXPECT_EQ(call["function"]["name"].string("name"), "cut");
    EXPECT_EQ(call["function"]["arguments"].string("arguments"), kArguments);

    const Json result = Json::Object{{"role", "tool"}, {"tool_call_id", call["id"]}, {"content", "ok"}};
    body.set("messages", Json::Array{body["messages"].array("messages")[0], message, result});
    EXPECT_EQ(reply("result", body, "stop").dump(), R"({"role":"assistant","content":"It is cut."})");
}

TEST_P(GemmaServer, StreamsReasoningAndArguments) {
    Json body = request("call");
    body.set("stream", true);
    const auto text_of = [](const Json& piece) { return piece.is_null() ? "" : piece.string("a piece"); };
    std::string reasoning, content, name, arguments, finish_reason;
    for (const Json& chunk : server_.post(kChat, body).chunks()) {
        const Json &choice = chunk["choices"].array("choices").at(0), &delta = choice["delta"];
        reasoning += text_of(delta["reasoning_content"]);
        content += text_of(delta["content"]);
        finish_reason += text_of(choice["finish_reason"]);
        if (delta["tool_calls"].is_null()) continue;
        const Json& function = delta["tool_calls"].array("tool_calls").at(0)["function"];
        name += text_of(function["name"]);
        arguments += text_of(function["arguments"]);
    }
    EXPECT_EQ(join({reasoning, content, name, arguments, finish_reason}, "|"),
              text("The rip blade.||cut|{}|tool_calls", kArguments));
}

TEST_P(GemmaServer, RefusesAudioAndImagesByName) {
    const auto send = [&](const char* type, const Json& value) {
        const Json part = Json::Object{{"type", type}, {type, value}};
        const Json message = Json::Object{{"role", "user"}, {"content", Json::Array{part}}};
        return server_.post(kChat, Json::Object{{"messages", Json::Array{message}}});
    };
    const std::string url = ImageFile(read_file("tests/data/images/wide.png")).url("wide.png");
    EXPECT_TRUE(is_error(send("input_audio", Json::Object{{"data", ""}, {"format", "wav"}}), 400, {"input_audio"}));
    EXPECT_TRUE(is_error(send("image_url", Json::Object{{"url", url}}), 400, {"gemma4", "text alone"}));
}

}  // namespace
}  // namespace kerf::test
