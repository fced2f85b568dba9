// The fields that steer a reply, in each protocol. The scripted model knows nothing of what they ask for.
#include "tests/server/agent_server.h"

namespace kerf::test {
namespace {

constexpr const char *kResponses = "/v1/responses", *kMessages = "/v1/messages";
constexpr const char* kSchema = R"({"properties": {"größe": {"const": 7}}, "required": ["größe"]})";
constexpr const char* kValue = R"({"größe":7})";

class Constraints : public AgentServer {
protected:
    // SCHEMA stands for kSchema.
    HttpResponse ask(const char* path, std::string fields) const {
        if (const size_t at = fields.find("SCHEMA"); at != fields.npos) fields.replace(at, 6, kSchema);
        const char* base = path == kResponses ? R"({"input": "Hi"})"
                           : path == kText    ? R"({"prompt": "Hi", "max_tokens": 99})"
                                              : R"({"messages": [{"role": "user", "content": "Hi"}]})";
        Json body = merged(base, fields);
        body.set("temperature", 0);
        return server_->post(path, body);
    }

    static std::string compact(const Json& written) {
        return Json::parse(written.string("the text"), "the text").dump();
    }
    static Json last(const Json& list) { return list.array("the list").back(); }
};

TEST_F(Constraints, AnAnswerFitsItsSchemaInEveryProtocol) {
    const char* format =
        R"({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}})";
    const Json choice = ask(kChat, format).choice();
    EXPECT_EQ(choice["message"]["reasoning_content"], "one two");
    EXPECT_EQ(compact(choice["message"]["content"]), kValue);
    EXPECT_EQ(choice["finish_reason"], "stop");
    EXPECT_EQ(compact(ask(kText, format).choice()["text"]), kValue);
    const Json response = ask(kResponses, R"({"text": {"format": {"type": "json_schema", "schema": SCHEMA}}})").json();
    EXPECT_EQ(compact(last(last(response["output"])["content"])["text"]), kValue);
    const Json message =
        ask(kMessages, R"({"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}})").json();
    EXPECT_EQ(compact(last(message["content"])["text"]), kValue);
}

TEST_F(Constraints, TheAnswerBeginsAlsoWhereABudgetEndsTheReasoning) {
    const Json message =
        ask(kChat, R"({"thinking_token_budget": 1, "response_format": {"type": "json_object", "schema": SCHEMA}})")
            .choice()["message"];
    EXPECT_EQ(message["reasoning_content"], "one");
    EXPECT_EQ(compact(message["content"]), kValue);
}

TEST_F(Constraints, ANamedToolIsCalledOnceWithItsParametersInEveryProtocol) {
    const Json calls = ask(kChat, R"({"tool_choice": {"type": "function", "function": {"name": "g"}}, "tools": [
        {"type": "function", "function": {"name": "f"}}, {"type": "function", "function": {"name": "g", "parameters": SCHEMA}}]})")
                           .choice()["message"]["tool_calls"];
    ASSERT_EQ(calls.array("the calls").size(), 1U);
    EXPECT_EQ(last(calls)["function"]["name"], "g");
    EXPECT_EQ(compact(last(calls)["function"]["arguments"]), kValue);
    const Json response = ask(kResponses, R"({"tool_choice": "required", "parallel_tool_calls": false,
        "tools": [{"type": "function", "name": "g", "strict": true, "parameters": SCHEMA}]})")
                              .json();
    EXPECT_EQ(compact(last(response["output"])["arguments"]), kValue);
    const Json message =
        ask(kMessages,
            R"({"tool_choice": {"type": "tool", "name": "g"}, "tools": [{"name": "g", "input_schema": SCHEMA}]})")
            .json();
    EXPECT_EQ(last(message["content"])["input"].dump(), kValue);
    EXPECT_EQ(message["stop_reason"], "tool_use");
}

TEST_F(Constraints, ALogitBiasFavoursAndBansTokens) {
    EXPECT_EQ(ask(kText, R"({"logit_bias": {"98": 100}, "max_tokens": 3})").choice()["text"], "bbb");
    const std::string ban =
        text(R"({{"logit_bias": {{"{}": -100, "98": 1}}, "max_tokens": 1}})", +ScriptedModel::think_start);
    EXPECT_EQ(ask(kChat, ban).choice()["message"]["content"], "b");
    for (const char* bias : {R"({"288": 1})", R"({"-1": 1})", R"({"a": 1})", R"({"1": 101})", R"({"1": "2"})", "[]"})
        EXPECT_TRUE(is_error(ask(kChat, text(R"({{"logit_bias": {}}})", bias)), 400, {"logit_bias"})) << bias;
}

TEST_F(Constraints, TheServersLogitBiasHoldsUnlessARequestHasItsOwn) {
    server_ = std::make_unique<Server>(model_.path(), Arguments{"--ctx", "1024", "--logit-bias", "98+100"});
    EXPECT_EQ(ask(kText, R"({"max_tokens": 2})").choice()["text"], "bb");
    EXPECT_EQ(ask(kText, R"({"logit_bias": {"99": 90}, "max_tokens": 2})").choice()["text"], "cc");
}

TEST_F(Constraints, ARefusalNamesTheFieldAndThePlaceAlsoForAStream) {
    const HttpResponse format = ask(kChat, R"({"stream": true, "response_format": {"type": "json_schema",
        "json_schema": {"schema": {"items": {"type": "text"}}}}})");
    EXPECT_TRUE(is_error(format, 400, {"response_format.json_schema.schema: #/items/type must be"}));
    EXPECT_EQ(format.json()["error"]["param"], "response_format");
    const HttpResponse tool = ask(kResponses, R"({"stream": true,
        "tools": [{"type": "function", "name": "f", "strict": true, "parameters": {"if": {}}}]})");
    EXPECT_TRUE(is_error(tool, 400, {"tool \"f\": #/if is not supported"}));
    EXPECT_EQ(tool.json()["error"]["param"], "tools");
    EXPECT_TRUE(
        is_error(ask(kMessages, R"({"tools": [{"name": "f", "strict": true, "input_schema": {"required": 1}}]})"), 400,
                 {"#/required must be"}));
    EXPECT_TRUE(is_error(ask(kChat, R"({"response_format": {"type": "yaml"}})"), 400, {"response_format.type"}));
}

}  // namespace
}  // namespace kerf::test
