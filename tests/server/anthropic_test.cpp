// Anthropic's Messages API.
#include "tests/server/agent_server.h"

namespace kerf::test {
namespace {

constexpr const char *kMessages = "/v1/messages", *kCount = "/v1/messages/count_tokens";

class Anthropic : public AgentServer {
protected:
    static Json body(std::string_view fields) {
        return merged(R"({"model": "any", "max_tokens": 100, "thinking": {"type": "adaptive"},
            "messages": [{"role": "user", "content": "Hi"}], "tools": [{"name": "sky__weather",
            "input_schema": {"properties": {"city": {"type": "string"}}}}]})",
                      fields);
    }
    HttpResponse ask(std::string_view fields) const { return server_->post(kMessages, body(fields)); }
};

TEST_F(Anthropic, AWholeMessageHasABlockForEachPartOfTheReply) {
    const Json message = ask("{}").json();
    const Json::Array& content = message["content"].array("content");
    ASSERT_EQ(content.size(), 3U);
    EXPECT_EQ(content[0].dump(), R"({"type":"thinking","thinking":"one two","signature":""})");
    EXPECT_EQ(content[1].dump(), R"({"type":"text","text":"Let me look."})");
    EXPECT_EQ(content[2]["name"].dump() + content[2]["input"].dump(), R"("sky__weather"{"city":"Paris"})");
    EXPECT_EQ(message["stop_reason"], "tool_use");
    EXPECT_EQ(message["usage"]["output_tokens"], 11);

    const int64_t prompt = server_->post(kCount, body("{}")).json()["input_tokens"].integer("input_tokens");
    EXPECT_EQ(message["usage"]["input_tokens"], prompt);
    const Json again = ask("{}").json()["usage"];
    const int64_t cached = again["cache_read_input_tokens"].integer("cached");
    EXPECT_GT(cached, 0);
    EXPECT_EQ(again["input_tokens"], prompt - cached);
    EXPECT_EQ(ask(R"({"cache_salt": "other"})").json()["usage"]["cache_read_input_tokens"], 0);
}

TEST_F(Anthropic, AStreamAnnouncesEachBlockBeforeItsDeltas) {
    std::string lines;
    for (const Json& event : ask(R"({"stream": true})").typed_events())
        if (event["type"] != "ping")
            lines += text("{} {} {}\n", event["type"].string(""), event["index"].dump(), event["delta"].dump());
    EXPECT_EQ(lines, R"(message_start null null
content_block_start 0 null
content_block_delta 0 {"type":"thinking_delta","thinking":"one"}
content_block_delta 0 {"type":"thinking_delta","thinking":" two"}
content_block_stop 0 null
content_block_start 1 null
content_block_delta 1 {"type":"text_delta","text":"Let me"}
content_block_delta 1 {"type":"text_delta","text":" look."}
content_block_stop 1 null
content_block_start 2 null
content_block_delta 2 {"type":"input_json_delta","partial_json":"{\"city\":\"Paris\"}"}
content_block_stop 2 null
message_delta null {"stop_reason":"tool_use","stop_sequence":null}
message_stop null null
)");
}

TEST_F(Anthropic, AReplyCanBeSentBackWhereverItWasCutOff) {
    for (int limit = 0; limit <= 10; ++limit) {
        const Json reply = ask(text(R"({{"max_tokens": {}}})", limit)).json();
        EXPECT_EQ(reply["stop_reason"], "max_tokens");
        const HttpResponse next = ask(text(R"({{"max_tokens": 1, "messages": [{{"role": "user", "content": "Hi"}},
            {{"role": "assistant", "content": {}}}, {{"role": "user", "content": "Go on"}}]}})",
                                           reply["content"].dump()));
        EXPECT_EQ(next.status, 200) << next.body;
    }
}

TEST_F(Anthropic, AStopSequenceIsNamed) {
    const Json message = ask(R"({"stop_sequences": ["never", "e lo"]})").json();
    EXPECT_EQ(message["stop_reason"].dump() + message["stop_sequence"].dump(), R"("stop_sequence""e lo")");
    EXPECT_EQ(message["content"].array("content").back()["text"], "Let m");
}

TEST_F(Anthropic, AHistoryReachesTheTemplateAsAChatCompletionsDoes) {
    const Json history = body(R"({
        "system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=1; cch=7;"},
                   {"type": "text", "text": "A", "cache_control": {"type": "ephemeral"}}, {"type": "text", "text": "B"}],
        "messages": [{"role": "user", "content": "Hi"}, {"role": "system", "content": "C"},
          {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": ""},
            {"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "So"},
            {"type": "tool_use", "id": "1", "name": "f", "input": {"x": 1}},
            {"type": "tool_use", "id": "2", "name": "g", "input": {}}]},
          {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "2", "content": "no", "is_error": true},
            {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "7"}]},
            {"type": "text", "text": "And?"}]}],
        "tools": [{"type": "web_search_20250305", "name": "web_search"},
                  {"name": "f", "description": "F", "input_schema": {"type": "object"}, "defer_loading": true}]})");
    const Json same = Json::parse(R"({
        "messages": [{"role": "system", "content": "A\n\nB"}, {"role": "user", "content": "Hi"},
          {"role": "system", "content": "C"},
          {"role": "assistant", "content": "So", "reasoning_content": "Hm", "tool_calls": [
            {"id": "1", "function": {"name": "f", "arguments": "{\"x\": 1}"}}, {"id": "2", "function": {"name": "g"}}]},
          {"role": "tool", "tool_call_id": "1", "content": "7"},
          {"role": "tool", "tool_call_id": "2", "content": "Error: no"}, {"role": "user", "content": "And?"}],
        "tools": [{"type": "function", "function": {"name": "f", "description": "F", "parameters": {"type": "object"}}}]})",
                                  "");
    for (const char* what : {"messages", "tools"}) {
        EXPECT_TRUE(shown(kChat, same, what).starts_with("[{")) << shown(kChat, same, what);
        EXPECT_EQ(shown(kMessages, history, what), shown(kChat, same, what));
    }
}

TEST_F(Anthropic, ThinkingIsOffUnlessAskedForAndHasABudget) {
    EXPECT_EQ(ask(R"({"thinking": null})").json()["content"].array("content").at(0)["type"], "text");
    const char* disabled = R"({"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}})";
    EXPECT_EQ(shown(kMessages, body(disabled), "thinking"), "false");
    EXPECT_EQ(shown(kMessages, body(R"({"output_config": {"effort": "medium"}})"), "effort"), R"("medium")");
    const Json short_of_budget = ask(R"({"thinking": {"type": "enabled", "budget_tokens": 1}})").json();
    EXPECT_EQ(short_of_budget["content"].array("content").at(0)["thinking"], "one");
}

TEST_F(Anthropic, ALastMessageOfTheAssistantsIsContinued) {
    const auto count = [&](const char* more) {
        const Json request = body(text(R"({{"messages": [{{"role": "user", "content": "Hi"}}{}]}})", more));
        return server_->post(kCount, request).json()["input_tokens"].integer("input_tokens");
    };
    EXPECT_EQ(count(R"(, {"role": "assistant", "content": "Well"})"), count("") + 4);
}

TEST_F(Anthropic, RefusalsHaveAnthropicsShapeAndNameTheField) {
    for (const auto& [fields, word] : std::map<std::string, std::string>{
             {R"({"tool_choice": {"type": "some"}})", "tool_choice"},
             {R"({"output_config": {"format": {"type": "json_schema"}}})", "output_config.format"},
             {R"({"tools": [{"type": "bash_20250124", "name": "bash"}]})", "tools[0]"},
             {R"({"thinking": {"type": "hard"}})", "thinking.type"},
             {R"({"messages": []})", "messages"},
             {R"({"messages": [{"role": "tool", "content": "7"}]})", "messages[0].role"},
             {R"({"messages": [{"role": "user", "content": [{"type": "document"}]}]})", "messages[0].content[0]"},
             {R"({"messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "url"}}]}]})",
              "fetches no"},
             {text(R"({{"stream": true, "system": "{}"}})", std::string(2000, 'a')), "prompt is too long"}}) {
        const HttpResponse response = ask(fields);
        EXPECT_TRUE(is_error(response, 400, {word})) << fields;
        EXPECT_EQ(response.json()["type"], "error");
    }
    const HttpResponse large = server_->exchange(
        "POST /v1/messages?beta=true HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n\r\n");
    EXPECT_EQ(large.json()["error"]["type"], "request_too_large");
}

}  // namespace
}  // namespace kerf::test
