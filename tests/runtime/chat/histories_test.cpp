// Histories that clients send, and cannot be told to send otherwise.
#include <algorithm>

#include "base/os/files.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/chat/tool_results.h"
#include "tests/runtime/chat/chat_support.h"
#include "tests/support/mentions.h"
#include "tests/support/templates.h"

namespace kerf::test {
namespace {

ChatRequest request(const std::string& messages, const std::string& more = "") {
    return ChatRequest::from_openai(json("{'messages': [" + messages + "]" + more + "}"));
}

const std::string kUser = "{'role': 'user', 'content': 'Go.'}", kSystem = "{'role': 'system', 'content': 'Rules.'}";

// Messages are words. "(ab)" calls a and b, with those ids; "a" is a result with that id; "?" one without an id;
// "=a" one with only that name; and "U" is the user's. A result comes out as its place in the input.
std::string paired(const std::string& words) {
    Messages messages;
    for (const std::string& word : split(words, ' ')) {
        Message& message = messages.emplace_back(Message{Role::tool, {text("{}", messages.size())}});
        if (word == "U") {
            message = {Role::user, {"U"}};
        } else if (word[0] == '(') {
            message = {Role::assistant};
            for (const char id : word.substr(1, word.size() - 2)) message.calls.push_back({.id = {id}, .name = {id}});
        } else if (word[0] == '=') {
            message.extra.set("name", word.substr(1));
        } else if (word != "?") {
            message.call_id = word;
        }
    }
    pair_results_with_calls(messages);
    std::vector<std::string> shown;
    for (const Message& message : messages) {
        shown.push_back(message.text());
        for (const Message::Call& call : message.calls) shown.back() += call.id;
    }
    return join(shown, " ");
}

TEST(Results, GoToTheirOwnCalls) {
    const std::pair<const char*, const char*> cases[] = {
        {"(ab) a b", "ab 1 2"},        {"(ab) b a", "ab 2 1"},
        {"(abc) c U", "cab 1 U"},       // no result for the first calls
        {"(a) (b) a b", "a 2 b 3"},     // a message for each call
        {"(a) U a", "a 2 U"},           // a late result
        {"(ab) a a b", "ab 1\n\n2 3"},  // a result in two parts
        {"(aa) a a", "aa 1 2"},         // one id for all
        {"(a) U (a) a", "a U a 3"},     // ids that begin afresh
        {"(abc) ? a =b", "abc 2 3 1"},  // by id, by name and by place
        {"(a) x y", "a 1 2"},           // ids that the client has mangled
        {"? (a) U ?", "0 a U 3"},       // results that answer nothing
    };
    for (const auto& [given, expected] : cases) EXPECT_EQ(paired(given), expected) << given;
}

TEST(Results, InAnyOrderGiveOnePromptWithEveryTemplate) {
    const std::string calls =
        kUser + ", {'role': 'assistant', 'tool_calls': [{'id': 'a', 'name': 'f'}, {'id': 'b', 'name': 'f'}]}";
    const std::string a = ", {'role': 'tool', 'tool_call_id': 'a', 'content': 'Written'}";
    const std::string b = ", {'role': 'tool', 'tool_call_id': 'b', 'content': 'Denied'}";
    const ChatRequest turned = request(calls + b + a);
    const std::vector<NamedTemplate> gemma = {{"gemma", read_text_file("tests/data/gemma/chat_template.jinja")}};
    for (const auto& family : {qwen_templates(), gpt_oss_templates(), gemma}) {
        for (const auto& [name, source] : family) {
            const std::string prompt = ChatTemplate(source, name).render(turned);
            EXPECT_LT(prompt.find("Written"), prompt.find("Denied")) << name;
            EXPECT_TRUE(mentions(prompt, {"Denied"}));
        }
    }
}

TEST(Results, EachFollowTheirOwnCallForLlama) {
    const ChatTemplate llama(
        "{# ipython \"parameters\": #}{% for m in messages %}"
        "{{ raise_exception('one at a time') if m.tool_calls | length > 1 }}"
        "{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}{% endfor %}",
        "t");
    EXPECT_EQ(llama.reply_format(), ReplyFormat::llama);
    EXPECT_EQ(llama.render(request(R"({'role': 'assistant', 'tool_calls': [{'name': 'f'}, {'name': 'g'}]},
                                      {'role': 'tool', 'content': '1'}, {'role': 'tool', 'content': '2'})")),
              "f1g2");
}

TEST(History, ArgumentsThatAreNoObjectAreKeptAsText) {
    const auto read = [](const std::string& written) {
        const Json call = Json::Object{{"name", "f"}, {"arguments", written}};
        const Json message = Json::Object{{"role", "assistant"}, {"tool_calls", Json::Array{call}}};
        return read_messages(Json::Array{message})[0].calls.at(0).arguments;
    };
    for (const char* written : {R"({"text": "half a fi)", R"({"text": "a "b" c"})", "[]"})
        EXPECT_EQ(read(written)["unparsed"], written);
    EXPECT_EQ(read("null").dump(), "{}");
}

TEST(History, ThatWasSetIsGivenBackAsItCame) {
    const Json given = json(R"([{'role': 'developer', 'content': [{'type': 'text', 'text': 'a'}], 'mine': [null]},
        {'role': 'user', 'content': [{'type': 'image_url', 'image_url': {'url': 'photo.png', 'detail': 'high'}}]},
        {'role': 'assistant', 'content': null, 'tool_calls': [{'id': 7, 'name': 'f', 'arguments': '{ }'}]}])");
    EXPECT_EQ(write_history(read_history(given)).dump(), given.dump());
}

TEST(History, WithoutTheUserBecomesAPrompt) {
    const std::string round =
        ", {'role': 'assistant', 'tool_calls': [{'name': 'f'}]}, {'role': 'tool', 'content': 'R'}";
    for (const auto& [name, source] : qwen_templates())
        for (const std::string& messages : {kSystem, kSystem + round})
            EXPECT_TRUE(mentions(ChatTemplate(source, name).render(request(messages)),
                                 {"Rules.<|im_end|>\n<|im_start|>user\n<|im_end|>"}));
}

TEST(History, LosesAnthropicsBillingHeaderAndNoInstruction) {
    const ChatTemplate chat("{% for m in messages %}{{ m.content }}{% endfor %}", "t");
    const auto shown = [&](const std::string& content) {
        return chat.render(request("{'role': 'system', 'content': " + content + "}"));
    };
    EXPECT_EQ(shown("[{'type': 'text', 'text': 'x-anthropic-billing-header: v=1;'}, {'type': 'text', 'text': 'A'}]"),
              "A");
    EXPECT_EQ(shown("'x-anthropic-billing-header: v=1;\\nA'"), "A");
    EXPECT_EQ(shown("'x-anthropic-billing-header: v=1;A'"), "x-anthropic-billing-header: v=1;A");
}

TEST(History, CanBeContinuedInsideItsLastMessage) {
    const ChatRequest asked =
        request(kUser + ", {'role': 'assistant', 'content': 'Roses are '}", ", 'continue_final_message': true");
    for (const auto& [name, source] : qwen_templates()) {
        const ChatTemplate chat(source, name);  // which trims
        EXPECT_TRUE(chat.render(asked).ends_with("assistant\n<think>\n\n</think>\n\nRoses are")) << name;
        EXPECT_EQ(parsed_reply(chat, asked, " red."), Reply{.answer = " red."});
    }
    for (const auto& [name, source] : gpt_oss_templates()) {
        const ChatTemplate chat(source, name);
        EXPECT_TRUE(chat.render(asked).ends_with("final<|message|>Roses are ")) << name;
        EXPECT_EQ(parsed_reply(chat, asked, "final answer"), Reply{.answer = "final answer"});
    }
}

TEST(Effort, IsTheNearestThatTheTemplateKnows) {
    const auto shown = [](const std::string& source, const char* effort) {
        return ChatTemplate(source + "{{ reasoning_effort }}", "t")
            .render(request(kUser, text(", 'reasoning_effort': '{}'", effort)));
    };
    const std::string choosy = "{{ raise_exception('no') if reasoning_effort not in ['low', 'medium', 'xhigh'] }}";
    for (const char* effort : {"high", "xhigh", "max"}) {
        EXPECT_EQ(shown(choosy, effort), "xhigh");
        EXPECT_EQ(shown("", effort), "high");
    }
    EXPECT_EQ(shown(choosy, "medium"), "medium");
}

TEST(ChatTemplate, ThatShowsNoMessageIsRefusedWhereverItIsKept) {
    const std::pair<const char*, const char*> files[] = {
        {"chat_template.jinja", "Entry not found"},
        {"tokenizer_config.json", R"({"chat_template": "<html>404</html>"})"},
        {"additional_chat_templates/tool_use.jinja", "Entry not found"}};
    for (const auto& [name, content] : files) {
        const TempFolder folder;
        if (mentions(name, {"tool_use"})) folder.write("chat_template.jinja", "{{ messages[0].content }}");
        folder.write(name, content);
        EXPECT_TRUE(fails_with(Status::bad_file, {"shows no message"}, [&] {
            ChatTemplate::from_folder(folder.path());
        })) << name;
    }
    EXPECT_TRUE(fails_with(Status::bad_file, {"shows no message"},
                           [] { ChatTemplate::from_gguf(json("{'tokenizer.chat_template': ''}")); }));
}

TEST(ChatTemplate, DropsNoMessageInSilence) {
    const auto shown = [](const std::string& body, const std::string& messages) {
        return ChatTemplate("{% for m in messages %}" + body + "{% endfor %}", "t").render(request(messages));
    };
    const std::string only_users = "{{ m.content if m.role == 'user' }}";
    EXPECT_EQ(shown("{% for part in m.content %}{{ part.text }}{% endfor %}", kSystem + ", " + kUser), "Rules.Go.");
    EXPECT_EQ(shown(only_users, kSystem + ", " + kUser), "Rules.\n\nGo.");
    EXPECT_TRUE(fails_with(Status::unsupported, {"drop the tools' results"},
                           [&] { shown(only_users, kUser + ", {'role': 'tool', 'content': 'R'}"); }));
}

// SmolLM3's is such a one.
TEST(ChatTemplate, ThatShowsOnlyContentGetsCallsAsTheModelWritesThem) {
    const ChatTemplate chat("{{ tools | length }} for <tool_call>{% for m in messages %}|{{ m.content }}{% endfor %}",
                            "t");
    const ChatRequest asked = request(kUser + R"(, {'role': 'assistant', 'content': 'Both.', 'tool_calls':
        [{'name': 'f', 'arguments': {'a': ['é', 1]}}, {'name': 'f'}]}, {'role': 'tool', 'content': 'R'})",
                                      ", 'tools': [{'name': 'f'}]");
    const std::string reply =
        "Both.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [\"é\", 1]}}\n</tool_call>"
        "\n<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
    EXPECT_EQ(chat.render(asked), "1 for <tool_call>|Go.|" + reply + "|R");
    EXPECT_EQ(parsed_reply(chat, asked, reply).tool_calls.size(), 2U);
}

TEST(Harmony, IsWrittenAsOpenAisLibraryWritesIt) {
    const Json recorded = read_json("tests/data/chat/harmony.json");  // by tests/tools/make_harmony_fixtures.py
    for (const auto& [name, source] : gpt_oss_templates()) {
        const ChatTemplate chat(source, name);
        for (const auto& [title, conversation] : recorded.object("")) {
            const std::string prompt = chat.render(ChatRequest::from_openai(conversation["request"]));
            EXPECT_EQ(prompt.substr(prompt.find("<|start|>", 1)), conversation["prompt"].string("")) << title;
        }
        EXPECT_TRUE(mentions(chat.render(request(kUser, R"(, 'reasoning_effort': 'low', 'tools': [{'name': 'f'}],
                                                            'chat_template_kwargs': {'model_identity': 'A saw.'})")),
                             {"<|start|>system<|message|>A saw.", "Reasoning: low", "functions"}));
    }
}

TEST(Harmony, NeedsNoTemplateInOllamasFile) {
    const ChatTemplate own = ChatTemplate::from_gguf(Json::Object{{"general.architecture", "gptoss"}}).value();
    const Json recorded = read_json("tests/data/chat/harmony.json");
    for (const auto& [title, conversation] : recorded.object("")) {
        const ChatRequest asked = ChatRequest::from_openai(conversation["request"]);
        const std::string prompt = own.render(asked);
        EXPECT_EQ(prompt.substr(prompt.find("<|start|>", 1)), conversation["prompt"].string("")) << title;
        if (const auto published = reference_file("templates/gpt-oss.jinja")) {
            EXPECT_EQ(prompt, ChatTemplate(read_text_file(*published), "published").render(asked)) << title;
        }
    }
}

TEST(Harmony, GivesWayToATemplateThatTheUserNames) {
    const auto named = ChatTemplate::from_gguf(Json::Object(), "tests/data/chat/gpt_oss.jinja");
    const ChatRequest asked =
        request(kUser + ", {'role': 'assistant', 'tool_calls': [{'name': 'f'}]}, {'role': 'tool', 'content': 'R'}");
    EXPECT_TRUE(mentions(named ? named->render(asked) : "", {R"(<|message|>"R"<|end|>)"}));
}

TEST(Harmony, ThousandsOfToolRoundsBecomeAPromptInWhichAResultStaysText) {
    const Tokenizer tokenizer = tokenizer_with({"<|start|>", "<|end|>"});
    ChatRequest asked = request(kUser);
    for (int round = 0; round < 2500; ++round) {
        asked.messages.push_back(Reply{.tool_calls = {{"f", R"({"a": "<|start|>"})"}}}.message());
        asked.messages.push_back({Role::tool, {"<|start|>"}});
    }
    const std::vector<int> tokens = ChatTemplate(gpt_oss_templates().back().source, "t").encode(asked, tokenizer);
    EXPECT_EQ(std::ranges::count(tokens, kFirstAddedId), 2 * 2500 + 3);
}

}  // namespace
}  // namespace kerf::test
