#include "runtime/chat/chat_template.h"

#include <map>

#include "runtime/chat/openai_messages.h"
#include "tests/runtime/chat/chat_support.h"
#include "tests/support/templates.h"

namespace kerf {
namespace {

using test::fails_with;
using test::json;

ChatRequest request(const std::string& body) { return ChatRequest::from_openai(json(body)); }

const std::string kHello = "{'messages': [{'role': 'user', 'content': 'hi'}]";
const std::string kWithTool = kHello + ", 'tools': [{'type': 'function', 'function': {'name': 'cut'}}]";

TEST(ChatRequest, TurnsOpenAisFormsIntoThoseOfTemplates) {
    const ChatRequest got = request(R"({'messages': [
        {'role': 'developer', 'content': [{'type': 'text', 'text': 'a'}, {'type': 'text', 'text': 'b'}]},
        {'role': 'user', 'name': null, 'content': [{'type': 'image_url', 'image_url': {'url': 'x'}}, {'type': 'text', 'text': 'c'}]},
        {'role': 'assistant', 'content': null, 'reasoning': 'hm', 'tool_calls': [
            {'id': '1', 'function': {'name': 'cut', 'arguments': '{\'mm\': 2}'}}, {'name': 'rest', 'arguments': ''}]},
        {'role': 'assistant', 'content': 'd', 'name': 'Al', 'tool_calls': []}], 'tools': [], 'add_generation_prompt': false})");
    EXPECT_EQ(write_for_template(got.messages, false).dump(), json(R"([{'role': 'system', 'content': 'ab'},
        {'role': 'user', 'content': [{'type': 'image'}, {'type': 'text', 'text': 'c'}]},
        {'role': 'assistant', 'content': '', 'reasoning': 'hm', 'thinking': 'hm', 'reasoning_content': 'hm', 'tool_calls': [
            {'type': 'function', 'function': {'name': 'cut', 'arguments': {'mm': 2}}, 'id': '1'},
            {'type': 'function', 'function': {'name': 'rest', 'arguments': {}}}]},
        {'role': 'assistant', 'content': 'd', 'name': 'Al'}])")
                                                                  .dump());
    EXPECT_TRUE(got.tools.is_null());
    EXPECT_EQ(got.end, PromptEnd::after_last_message);
    EXPECT_TRUE(request(kWithTool + ", 'tool_choice': 'auto'}").tools.is_array());
    EXPECT_TRUE(request(kWithTool + ", 'tool_choice': 'none'}").tools.is_null());
}

TEST(ChatRequest, NamesTheFieldThatIsWrong) {
    const std::pair<std::string, const char*> cases[] = {
        {"[]", "the request"},
        {"{}", "messages must be a list"},
        {"{'messages': []}", "messages is empty"},
        {"{'messages': [{'role': 'robot', 'content': ''}]}", "messages[0].role"},
        {"{'messages': [{'role': 'user'}]}", "messages[0].content"},
        {"{'messages': [{'role': 'user', 'content': 3}]}", "messages[0].content"},
        {"{'messages': [{'role': 'user', 'content': [{'type': 'input_audio'}]}]}", "input_audio"},
        {"{'messages': [{'role': 'system', 'content': [{'type': 'image'}]}]}", "cannot hold an image"},
        {"{'messages': [{'role': 'assistant', 'tool_calls': [{'name': 'f', 'arguments': 1}]}]}",
         "tool_calls[0].function.arguments must be an object"},
        {kHello + ", 'continue_final_message': true, 'add_generation_prompt': true}", "cannot both"},
        {kHello + ", 'tools': [{'function': {}}]}", "tools[0].function.name"},
        {kHello + ", 'tools': [{'type': 'web_search'}]}", "web_search"},
        {kWithTool + ", 'tool_choice': 'required'}", "tool_choice"},
        {kHello + ", 'reasoning_effort': 'on'}", "reasoning_effort"},
        {kHello + ", 'chat_template_kwargs': 1}", "chat_template_kwargs"},
    };
    for (const auto& [body, words] : cases)
        EXPECT_TRUE(fails_with(Status::invalid_argument, {words}, [&, given = body] { request(given); })) << body;
}

TEST(ChatRequest, SetsThinkingForEitherKindOfTemplate) {
    const ChatTemplate shown("{{ enable_thinking }} {{ reasoning_effort }} {{ other }}", "t");
    ChatRequest asked = request(kHello + ", 'chat_template_kwargs': {'other': 1}}");
    EXPECT_EQ(shown.render(asked), "  1");
    for (const auto& [word, expected] : {std::pair{"high", "True high 1"}, {"off", "False low 1"}, {"on", "True  1"}}) {
        asked.set_thinking(parse_thinking(word));
        EXPECT_EQ(shown.render(asked), expected);
    }
    EXPECT_EQ(shown.render(request(kHello + ", 'reasoning_effort': 'none'}")), "False low ");
    EXPECT_EQ(shown.render(request(
                  kHello + ", 'reasoning_effort': 'medium', 'chat_template_kwargs': {'enable_thinking': false}}")),
              "False medium ");
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"maybe"}, [] { parse_thinking("maybe"); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"'messages'"},
                           [&] { shown.render(request(kHello + ", 'chat_template_kwargs': {'messages': []}}")); }));
}

TEST(ChatTemplate, JoinsSystemMessagesOnlyIfTheTemplateCannotShowALaterOne) {
    const ChatRequest asked =
        request(R"({'messages': [{'role': 'developer', 'content': 'A'}, {'role': 'user', 'content': 'B'},
                                                       {'role': 'system', 'content': 'C'}]})");
    const auto render = [&](const std::string& on_later_system) {
        return ChatTemplate("{% for m in messages %}{% if m.role == 'system' and not loop.first %}" + on_later_system +
                                "{% endif %}{{ m.role }}:{{ m.content }};{% endfor %}",
                            "t")
            .render(asked);
    };
    EXPECT_EQ(render(""), "system:A;user:B;system:C;");
    EXPECT_EQ(render("{{ raise_exception('no') }}"), "system:A\n\nC;user:B;");
    EXPECT_EQ(render("{% continue %}"), "system:A\n\nC;user:B;");
}

TEST(ChatTemplate, RefusesAnImageThatTheTemplateWouldDropOrGarble) {
    const ChatRequest asked = request("{'messages': [{'role': 'user', 'content': [{'type': 'image'}]}]}");
    for (const char* source :
         {"{{ messages[0].content }}", "{{ messages[0].content if messages[0].content is string }}"})
        EXPECT_TRUE(
            fails_with(Status::invalid_argument, {"no images"}, [&] { ChatTemplate(source, "t").render(asked); }));
    EXPECT_EQ(ChatTemplate("{% for p in messages[0].content %}{{ p.text or '<pad>' }}{% endfor %}", "t").render(asked),
              "<pad>");
}

TEST(ChatTemplate, GivesHarmonyEachCallWithItsOwnResult) {
    const ChatTemplate shown(
        "{# <|channel|><|message|> #}{{ tools[0].function.description + '' }}{% for m in messages %}"
        "{{ m.thinking }}{{ m.tool_calls[0].function.name if m.tool_calls }}={{ m.content }};{% endfor %}",
        "t");
    EXPECT_EQ(shown.render(request(R"({'tools': [{'name': 'f'}], 'messages': [
        {'role': 'assistant', 'reasoning_content': 'hm', 'content': 'Now ',
         'tool_calls': [{'id': 'a', 'name': 'f'}, {'id': 'b', 'name': 'g'}, {'id': 'c', 'name': 'h'}]},
        {'role': 'tool', 'tool_call_id': 'c', 'content': 'H'}, {'role': 'tool', 'tool_call_id': 'a', 'content': 'F'},
        {'role': 'user', 'content': 'U'}]})")),
              "hm\n\nNow f=;=F;h=;=H;g=;=U;");
}

TEST(ChatTemplate, IsFoundWhereverAFolderKeepsIt) {
    const test::TempFolder folder;
    const auto render = [&](const std::string& body) {
        const auto found = ChatTemplate::from_folder(folder.path());
        return found ? found->render(request(body + "}")) : "none";
    };
    EXPECT_EQ(render(kHello), "none");
    folder.write("tokenizer_config.json",
                 R"({"bos_token": {"content": "<s>"}, "add_bos_token": true, "pad_token": null})");
    EXPECT_EQ(render(kHello), "none");
    folder.write("chat_template.json",
                 R"({"chat_template": "{{ bos_token }}json{{ pad_token }}{{ messages[0].content }}"})");
    EXPECT_EQ(render(kHello), "<s>jsonhi");
    folder.write("special_tokens_map.json", R"({"eos_token": "</s>"})");
    folder.write("tokenizer_config.json", R"({"chat_template": "{{ messages[0].content }}{{ eos_token }}"})");
    EXPECT_EQ(render(kHello), "hi</s>");
    folder.write("tokenizer_config.json",
                 R"({"chat_template": [{"name": "tool_use", "template": "tools {{ messages[0].content }}"},
                              {"name": "default", "template": "plain {{ messages[0].content }}"}]})");
    EXPECT_EQ(render(kHello), "plain hi");
    EXPECT_EQ(render(kWithTool), "tools hi");
    folder.write("chat_template.jinja",
                 "\xef\xbb\xbf"
                 "a\r\n{% if tools is none %}\r\n{{ messages[0].content }}{% endif %}\r\n");
    EXPECT_EQ(render(kHello), "a\nhi");
    folder.write("chat_template.jinja", "\n{% if %}");
    EXPECT_TRUE(fails_with(Status::bad_file, {"chat_template.jinja, line 2"}, [&] { render(kHello); }));
}

TEST(ChatTemplate, IsFoundInGgufMetadata) {
    Json metadata = json(
        "{'tokenizer.ggml.tokens': ['a', '<s>', '</s>'], 'tokenizer.ggml.bos_token_id': 1, "
        "'tokenizer.ggml.eos_token_id': 2, 'tokenizer.ggml.padding_token_id': 4294967295}");
    EXPECT_FALSE(ChatTemplate::from_gguf(metadata));
    const auto render = [&](const std::string& body) {
        const auto found = ChatTemplate::from_gguf(metadata);
        return found ? found->render(request(body + "}")) + (found->takes_tools() ? "+" : "-") : "none";
    };
    metadata.set("tokenizer.chat_template", "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}{{ pad_token }}");
    EXPECT_EQ(render(kWithTool), "<s>hi</s>-");
    metadata.set("tokenizer.chat_template.tool_use", "{{ (tools or [])|length }}{{ messages[0].content }}");
    EXPECT_EQ(render(kWithTool), "1hi+");
}

// What the model wrote, once parsed and rendered again as history, must be what it wrote.
TEST(ChatTemplate, ReplaysAParsedReply) {
    const std::string xml =
        "Hm.\n</think>\n\nNow.\n\n<tool_call>\n<function=cut>\n<parameter=text>\n  7\n</parameter>\n"
        "<parameter=sizes>\n[1, 2.5]\n</parameter>\n</function>\n</tool_call>";
    const std::string harmony =
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Now.<|end|>"
        "<|start|>assistant to=functions.cut<|channel|>commentary <|constrain|>json<|message|>{\"text\":\"7\"}";
    std::map<std::string, std::string> replies = {
        {"qwen3.5-nothink.jinja", xml.substr(xml.find("Now"))},
        {"qwen3.jinja",
         "<think>\nHm.\n</think>\n\nNow.\n<tool_call>\n{\"name\": \"cut\", \"arguments\": {\"text\": "
         "\"7\"}}\n</tool_call>"}};
    auto templates = test::chat_templates(
        "qwen.jinja", {"qwen3.jinja", "qwen3.5-nothink.jinja", "qwen3.5-think.jinja", "qwen3.6.jinja"});
    for (const test::NamedTemplate& gpt_oss : test::gpt_oss_templates()) {
        templates.push_back(gpt_oss);
        replies[gpt_oss.name] = harmony;
    }
    for (const auto& [name, source] : templates) {
        const std::string written = replies.contains(name) ? replies[name] : xml;
        const ChatTemplate chat(source, name);
        ChatRequest asked =
            request(R"({'messages': [{'role': 'developer', 'content': 'FIRST'}, {'role': 'user', 'content': 'a'},
            {'role': 'system', 'content': 'SECOND'}, {'role': 'user', 'content': 'b'}],
            'tools': [{'type': 'function', 'function': {'name': 'cut', 'parameters': {'properties': {'text': {'type': 'string'}}}}}]})");
        const std::string prompt = chat.render(asked);
        EXPECT_NE(prompt.find("FIRST"), prompt.npos) << name;
        EXPECT_NE(prompt.find("SECOND"), prompt.npos) << name;

        const Reply reply = test::parsed_reply(chat, asked, written);
        EXPECT_EQ(reply.tool_calls.size(), 1U) << name;
        asked.messages.push_back(reply.message());
        // The last turn alone, since a prompt may hold the date.
        const std::string expected = prompt.substr(prompt.size() - 40) + written, history = chat.render(asked);
        EXPECT_NE(history.find(expected), history.npos) << name << "\n" << history;
    }
}

}  // namespace
}  // namespace kerf
