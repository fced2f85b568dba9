// OpenAI's Responses API.
#include "tests/server/agent_server.h"

namespace kerf::test {
namespace {

constexpr const char* kResponses = "/v1/responses";

class Responses : public AgentServer {
protected:
    // With the fields that Codex sends.
    static Json body(std::string_view fields) {
        return merged(R"({"model": "any", "input": "Hi", "tool_choice": "auto", "parallel_tool_calls": true,
            "reasoning": {"summary": "auto"}, "store": false, "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": "k", "client_metadata": {}, "tools": [{"type": "web_search"},
            {"type": "namespace", "name": "sky", "description": "Above", "tools": [{"type": "function", "name": "weather",
             "strict": false, "parameters": {"properties": {"city": {"type": "string"}}}}]}]})",
                      fields);
    }
    HttpResponse ask(std::string_view fields) const { return server_->post(kResponses, body(fields)); }
};

TEST_F(Responses, AWholeResponseHasAnItemForEachPartOfTheReply) {
    const Json response = ask("{}").json();
    const Json::Array& output = response["output"].array("output");
    ASSERT_EQ(output.size(), 3U);
    EXPECT_EQ(response["status"], "completed");
    EXPECT_EQ(output[0]["content"].dump(), R"([{"type":"reasoning_text","text":"one two"}])");
    EXPECT_EQ(output[1]["content"].array("content").at(0)["text"], "Let me look.");
    EXPECT_EQ(output[2]["namespace"].dump() + output[2]["name"].dump(), R"("sky""weather")");
    EXPECT_EQ(Json::parse(output[2]["arguments"].string("arguments"), "").dump(), R"({"city":"Paris"})");
    EXPECT_EQ(response["usage"]["output_tokens"], 11);
    EXPECT_EQ(response["usage"]["output_tokens_details"]["reasoning_tokens"], 3);
    EXPECT_GT(ask("{}").json()["usage"]["input_tokens_details"]["cached_tokens"].integer("cached_tokens"), 0);
}

TEST_F(Responses, AnEarlierRefusalIsReadAsTheAssistantsTextHereAndInAChatCompletion) {
    const auto tokens = [&](const char* route, const char* list, const char* count, const char* part) {
        const std::string fields = text(R"({{"{}": [{{"role": "user", "content": "Hi"}},
            {{"role": "assistant", "content": {}}}, {{"role": "user", "content": "Why?"}}]}})",
                                        list, part);
        return server_->post(route, Json::parse(fields, "")).json()["usage"][count].integer(count);
    };
    constexpr const char *kRefusal = R"([{"type": "refusal", "refusal": "I will not"}])", *kSaid = R"("I will not")";
    EXPECT_EQ(tokens(kResponses, "input", "input_tokens", kRefusal),
              tokens(kResponses, "input", "input_tokens", kSaid));
    EXPECT_EQ(tokens("/v1/chat/completions", "messages", "prompt_tokens", kRefusal),
              tokens("/v1/chat/completions", "messages", "prompt_tokens", kSaid));
}

TEST_F(Responses, AStreamAnnouncesEachItemAndPartBeforeItsDeltas) {
    const Json::Array events = ask(R"({"stream": true})").typed_events();
    std::vector<std::string> types;
    std::string deltas;
    Json::Array items;
    for (size_t number = 0; number < events.size(); ++number) {
        const Json& event = events[number];
        EXPECT_EQ(event["sequence_number"], number);
        const std::string type = event["type"].string("type").substr(std::size("response"));
        if (type != "in_progress" && (types.empty() || types.back() != type)) types.push_back(type);
        if (event["delta"].is_string()) deltas += event["delta"].string("");
        if (type == "output_item.done") items.push_back(event["item"]);
    }
    EXPECT_EQ(join(types, " "),
              "created output_item.added content_part.added reasoning_text.delta reasoning_text.done content_part.done "
              "output_item.done output_item.added content_part.added output_text.delta output_text.done "
              "content_part.done output_item.done output_item.added function_call_arguments.delta "
              "function_call_arguments.done output_item.done completed");
    EXPECT_EQ(events.back()["response"]["output"].dump(), Json(items).dump());
    EXPECT_EQ(deltas, "one twoLet me look." + items.back()["arguments"].string("arguments"));
}

TEST_F(Responses, AReplyCanBeSentBackWhereverItWasCutOff) {
    for (int limit = 2; limit <= 10; ++limit) {
        const Json last = ask(text(R"({{"stream": true, "max_output_tokens": {}}})", limit)).typed_events().back();
        EXPECT_EQ(last["type"], "response.incomplete");
        EXPECT_EQ(last["response"]["incomplete_details"]["reason"], "max_output_tokens");
        Json::Array input = last["response"]["output"].array("output");
        EXPECT_EQ(input.back()["status"], "incomplete");
        input.emplace_back(Json::Object{{"role", "user"}, {"content", "Go on"}});
        const HttpResponse next = ask(text(R"({{"max_output_tokens": 1, "input": {}}})", Json(input).dump()));
        EXPECT_EQ(next.status, 200) << next.body;
    }
}

TEST_F(Responses, AHistoryReachesTheTemplateAsAChatCompletionsDoes) {
    const Json history = body(R"({"instructions": "A", "input": [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "B"},
                                                              {"type": "input_text", "text": "C"}]},
        {"role": "user", "content": "Hi"}, {"type": "web_search_call", "id": "w"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}],
         "encrypted_content": null},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So"}]},
        {"type": "function_call", "call_id": "1", "namespace": "sky", "name": "weather", "arguments": "{\"x\": 1}"},
        {"type": "function_call", "call_id": "2", "name": "g", "arguments": ""},
        {"type": "function_call_output", "call_id": "2", "output": [{"type": "input_text", "text": "no"}]},
        {"type": "function_call_output", "call_id": "1", "output": "7"},
        {"role": "assistant", "content": "Seven"}, {"role": "user", "content": "And?"}]})");
    const Json same = Json::parse(R"({
        "messages": [{"role": "system", "content": "A"}, {"role": "system", "content": "B\n\nC"},
          {"role": "user", "content": "Hi"},
          {"role": "assistant", "content": "So", "reasoning_content": "Hm", "tool_calls": [
            {"id": "1", "function": {"name": "sky__weather", "arguments": {"x": 1}}}, {"id": "2", "function": {"name": "g"}}]},
          {"role": "tool", "tool_call_id": "1", "content": "7"}, {"role": "tool", "tool_call_id": "2", "content": "no"},
          {"role": "assistant", "content": "Seven"}, {"role": "user", "content": "And?"}],
        "tools": [{"type": "web_search"}, {"type": "function", "function": {"name": "sky__weather",
                   "description": "Above", "parameters": {"properties": {"city": {"type": "string"}}}}}]})",
                                  "");
    for (const char* what : {"messages", "tools"}) {
        EXPECT_TRUE(shown(kChat, same, what).starts_with("[{")) << shown(kChat, same, what);
        EXPECT_EQ(shown(kResponses, history, what), shown(kChat, same, what));
    }
    EXPECT_EQ(shown(kResponses, body(R"({"reasoning": {"effort": "none"}})"), "thinking"), "false");
}

TEST_F(Responses, AllowedToolsAreTheOnlyOnesShown) {
    constexpr const char *kOnly = R"([{"type":"function","function":{"name":"g"}}])",
                         *kBoth = R"({"tools": [{"type": "function", "name": "f"}, {"type": "function", "name": "g"}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "g"}]}})";
    EXPECT_EQ(shown(kResponses, body(kBoth), "tools"), kOnly);
    const Json in_chat = chat("Hi", R"({"tools": [{"type": "function", "function": {"name": "f"}},
        {"type": "function", "function": {"name": "g"}}], "tool_choice": {"type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": "g"}}]}}})");
    EXPECT_EQ(shown(kChat, in_chat, "tools"), kOnly);
}

TEST_F(Responses, WhatCannotBeHonouredIsRefusedByName) {
    for (const auto& [fields, word] : std::map<std::string, std::string>{
             {R"({"previous_response_id": "resp_1"})", "stores nothing"},
             {R"({"input": [{"type": "item_reference", "id": "msg_1"}]})", "stores nothing"},
             {R"({"background": true})", "background"},
             {R"({"max_tokens": 3})", "max_tokens"},
             {R"({"tool_choice": {"type": "web_search"}})", "tool_choice"},
             {R"({"text": {"format": {"type": "json_schema"}}})", "text.format"},
             {R"({"include": ["message.output_text.logprobs"]})", "include"},
             {R"({"tools": [{"type": "custom", "name": "f"}]})", "tools[0]"},
             {R"({"reasoning": {"effort": "great"}})", "reasoning.effort"},
             {R"({"input": [{"role": "user", "content": [{"type": "input_file"}]}]})", "input[0].content[0]"},
             {R"({"input": []})", "input"},
             {R"({"input": 3})", "input"}})
        EXPECT_TRUE(is_error(ask(fields), 400, {word})) << fields;
}

}  // namespace
}  // namespace kerf::test
