#include "runtime/chat/reply_parser.h"

#include <algorithm>
#include <array>

#include "tests/runtime/chat/chat_support.h"

namespace kerf {
namespace {

Json tools() {
    return test::json(R"([{'type': 'function', 'function': {'name': 'f', 'parameters': {
        '$defs': {'Unit': {'enum': ['1', '2']}, 'Loop': {'anyOf': [{'$ref': '#/$defs/Loop'}, {'$ref': '#/$defs/Loop'}]}},
        'properties': {'s': {'type': 'string'}, 'i': {'type': 'integer'}, 'b': {'type': 'boolean'}, 'o': {'type': 'object'},
                       'maybe': {'anyOf': [{'type': 'string'}, {'type': 'null'}]}, 'either': {'type': ['number', 'string']},
                       'a': {'type': 'array'}, 'unit': {'$ref': '#/$defs/Unit'}, 'loop': {'$ref': '#/$defs/Loop'}},
        'oneOf': [{'properties': {'nested': {'type': 'string'}}}, {'maxProperties': 0}]}}}])");
}

std::string show(const Reply& reply) {
    std::string shown = reply.reasoning + "|" + reply.answer;
    for (const Reply::ToolCall& call : reply.tool_calls) shown += "|" + call.name + call.arguments;
    return shown;
}

struct Parsing {
    ReplyFormat format;
    std::string prompt;
    Json offered;

    std::unique_ptr<ReplyParser> create() const { return ReplyParser::create(format, prompt, offered); }

    // Fed `first` bytes, and then `others` at a time.
    std::string in_parts(std::string_view written, size_t first, size_t others) const {
        const auto parser = create();
        Reply reply;
        const auto add = [&](const std::vector<ReplyEvent>& events) {
            for (const ReplyEvent& event : events) {
                EXPECT_FALSE(event.text.empty());
                reply.add(event);
            }
        };
        add(parser->feed(written.substr(0, first)));
        for (size_t at = first; at < written.size(); at += others) add(parser->feed(written.substr(at, others)));
        add(parser->finish());
        return show(reply);
    }

    // "reasoning|answer|call|call". Every cut must give the same, also if the reply breaks off there.
    std::string operator()(std::string_view written) const {
        std::string whole = in_parts(written, written.size(), 1);
        for (size_t cut = 0; cut <= written.size(); cut += 1 + written.size() / 300) {
            EXPECT_EQ(in_parts(written, cut, written.size()), whole) << "cut at " << cut;
            EXPECT_EQ(in_parts(written.substr(0, cut), 0, 1), in_parts(written.substr(0, cut), cut, 1))
                << "ended at " << cut;
        }
        EXPECT_EQ(in_parts(written, 0, 1), whole);
        return whole;
    }
};

Parsing qwen(const std::string& prompt = "assistant\n") { return {ReplyFormat::qwen, prompt, tools()}; }
Parsing harmony() { return {ReplyFormat::harmony, "<|start|>assistant", tools()}; }
Parsing gemma(const std::string& prompt = "<|turn>model\n") { return {ReplyFormat::gemma, prompt, tools()}; }

// With ` for the delimiter of strings.
std::string gemma_call(std::string_view arguments, std::string_view end = "<tool_call|>") {
    std::string written = "<|tool_call>call:f";
    for (const char c : arguments) written += c == '`' ? "<|\"|>" : std::string(1, c);
    return written.append(end);
}

std::string parameter(const std::string& key, const std::string& value) {
    return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}
std::string xml_call(const std::string& parameters) {
    return "<tool_call>\n<function=f>\n" + parameters + "</function>\n</tool_call>";
}

TEST(PlainReply, IsAllAnswer) {
    EXPECT_EQ((Parsing{ReplyFormat::plain, "<think>", tools()})(" <think>a</think>\n"), "| <think>a</think>\n");
}

TEST(QwenReply, ReasonsIfThePromptOrTheModelOpensTheTag) {
    EXPECT_EQ(qwen("<think>\n")("a < b\n\nc\n</think>\n\n  d </think> \n"), "a < b\n\nc|  d </think> \n");
    EXPECT_EQ(qwen("<think>\n")("<think>\na</think>b"), "a|b");
    EXPECT_EQ(qwen("<think>\n")("cut short </thi"), "cut short </thi|");
    EXPECT_EQ(qwen()("\n<think>\n锯\n</think>\n\nb"), "锯|b");
    EXPECT_EQ(qwen()("<think>\n\n</think>\n\nb"), "|b");
    EXPECT_EQ(qwen("<think>\n\n</think>\n\n")("\n the <think> tag"), "|\n the <think> tag");
}

TEST(QwenReply, ReadsXmlCalls) {
    EXPECT_EQ(qwen("<think>\n")("a\n</think>\n\nb\n\n" + xml_call(parameter("s", "x") + parameter("i", "1")) + "\n" +
                                xml_call("") + "\n"),
              R"(a|b|f{"s": "x", "i": 1}|f{})");
    EXPECT_EQ(qwen()("a" + xml_call("") + "\nb"), "|a\n\nb|f{}");
    EXPECT_EQ(qwen()("<tool_call><function=g><parameter=s>x</parameter></tool_call>"), R"(||g{"s": "x"})");
    EXPECT_EQ(qwen()(xml_call("<parameter=s>\nx\n")), R"(||f{"s": "x"})");
}

TEST(QwenReply, KeepsAValueExactly) {
    for (const std::string value :
         {"", "\n", "    if a < \"b\":\n\t\\ 锯\n\n", "<a></parameter> b\n</function>\n</a></tool_call>"})
        EXPECT_EQ(qwen()(xml_call(parameter("s", value))), "||f{\"s\": " + Json(value).dump() + "}");
}

TEST(QwenReply, TagsInAStringOfAJsonValueDoNotEndIt) {
    for (const std::string tags : {"</parameter></function>", "</parameter> <parameter=i>", "</function></tool_call>",
                                   R"(\"</tool_call><tool_call>)"}) {
        const std::string list = "[\"" + tags + "\"]", object = "{\"" + tags + "\": 1}";
        EXPECT_EQ(qwen()(xml_call(parameter("a", list) + parameter("o", object))),
                  text(R"(||f{{"a": {}, "o": {}}})", list, object));
    }
    EXPECT_EQ(qwen()(xml_call("<parameter=maybe>\n[\"x</parameter>\n")), R"(||f{"maybe": "[\"x"})");
}

TEST(QwenReply, GivesValuesTheirSchemasTypes) {
    const std::array<const char*, 3> cases[] = {
        {"s", "7", "\"7\""},
        {"s", "null", "\"null\""},
        {"i", " 7 ", "7"},
        {"i", "seven", "\"seven\""},
        {"i", "NaN", "\"NaN\""},
        {"i", "12345678901234567890123", "12345678901234567890123"},
        {"b", "True", "true"},
        {"b", "false", "false"},
        {"o", "{\"a\": [\"I\"]}", "{\"a\": [\"I\"]}"},
        {"maybe", "None", "null"},
        {"maybe", "7", "\"7\""},
        {"maybe", "\"q\"", R"("\"q\"")"},
        {"either", "2.5", "2.5"},
        {"either", "true", "\"true\""},
        {"unit", "1", "\"1\""},
        {"loop", "1", "1"},
        {"nested", "2024", "\"2024\""},
        {"a", R"(['a', "it's", 'b\'"\n', (1, None),])", R"(["a", "it's", "b'\"\n", [1, null]])"},
        {"o", "{'k': True, 'True': '(,)'}", R"j({"k": true, "True": "(,)"})j"},
        {"a", "['a'", "\"['a'\""},
        {"maybe", "['a']", "\"['a']\""},
        {"unknown", "[1]", "[1]"},
        {"unknown", "007", "\"007\""},
    };
    for (const auto& [key, written, expected] : cases)
        EXPECT_EQ(qwen().in_parts(xml_call(parameter(key, written)), 0, 1), text("||f{{\"{}\": {}}}", key, expected));
}

TEST(QwenReply, ReadsJsonCalls) {
    const std::string arguments = R"({"s": "}\"</tool_call>\\", "o": {"a": [1]}})";
    EXPECT_EQ(qwen()("a\n<tool_call>\n{\"name\": \"f\", \"arguments\": " + arguments + "}\n</tool_call>\n"),
              "|a|f" + arguments);
    EXPECT_EQ(qwen()(R"(<tool_call>{"arguments": {"i": 1}, "name": "f"}</tool_call><tool_call>{"name": "g"})"),
              R"(||f{"i":1}|g{})");
    EXPECT_EQ(qwen()(R"(<tool_call>{"name": "f", "arguments": "{\"i\": 1}"}</tool_call>)"), R"(||f{"i":1})");
    EXPECT_EQ(qwen()(R"(<tool_call>{"name": "f", "arguments": {"i": 1</tool_call>b)"), R"(|b|f{"i": 1)");
}

TEST(QwenReply, KeepsAsTextWhatIsNoCall) {
    for (const std::string& written : std::vector<std::string>{
             "use \n<tool_call> tags", "<tool_call>\n<function=", "<tool_call><function=a\nb>",
             "a <tool_call>{oops}</tool_call> b", R"(<tool_call>{"name": "f", "args": {}}</tool_call>)",
             "<tool_call>" + std::string(1100, ' ') + "<function=f>"})
        EXPECT_EQ(qwen()(written), "|" + written);
    EXPECT_EQ((Parsing{ReplyFormat::qwen, "", {}})(xml_call("")), "|" + xml_call(""));
    EXPECT_EQ(qwen()("<tool_call><function=f>no tags"), "|no tags|f{");
}

TEST(QwenReply, ACallInTheReasoningCountsOnlyIfTheReplyEndsWithIt) {
    const std::string call = xml_call(parameter("s", "x"));
    for (const char* end : {"", "\n", "\n</think>", "</think>\n\n"})
        EXPECT_EQ(qwen("<think>")("a\n" + call + end), R"(a||f{"s": "x"})") << end;
    EXPECT_EQ(qwen("<think>")(call + "\n" + xml_call("")), R"(||f{"s": "x"}|f{})");
    EXPECT_EQ(qwen("<think>")(call + "\n</think>\n\nNo."), call + "|No.");
    EXPECT_EQ(qwen("<think>")(call + "\n</think>\n\n" + xml_call("")), call + "||f{}");
    EXPECT_EQ(qwen("<think>")("<tool_call><function=f><parameter=s>x</think>b"),
              "<tool_call><function=f><parameter=s>x|b");
    for (const std::string& written :
         {call + "\nNo.", std::string("<tool_call><function=other></function></tool_call>"),
          call.substr(0, call.size() - 1)})
        EXPECT_EQ(qwen("<think>")(written), written + "|");
}

TEST(QwenReply, ForgivesMarkupThatHasOnlyOneReading) {
    const std::string open = "<tool_call>\n<function=f>\n<parameter=s>\nx\n";
    EXPECT_EQ(qwen()(open + parameter("i", "1") + "</function>\n</tool_call>"), R"(||f{"s": "x", "i": 1})");
    EXPECT_EQ(qwen()(open + "</tool_call>\n" + open + "</tool_call>"), R"(||f{"s": "x"}|f{"s": "x"})");
    EXPECT_EQ(qwen()(xml_call("</function>\n</function_invocation>\n") + "</tool_call>"), "||f{}");
    const std::string bare = xml_call("").substr(std::size("<tool_call>"));
    EXPECT_EQ(qwen()("a\n" + bare + "\n" + bare), "|a|f{}|f{}");
    for (const std::string& written :
         std::vector<std::string>{"Write <function=f>\n</function> to call it.", "`" + bare + "`"})
        EXPECT_EQ(qwen()(written), "|" + written);
    for (const std::string value : {"a\n<parameter=s>\nb", "a\n<parameter=other>\nb", "a <parameter=i>"})
        EXPECT_EQ(qwen()(xml_call(parameter("s", value))), "||f{\"s\": " + Json(value).dump() + "}");
}

TEST(QwenReply, LeavesACallThatBrokeOffUnclosed) {
    EXPECT_EQ(qwen()("<tool_call><function=f><parameter=s>\nhalf\n</para"), R"(||f{"s": "half\n</para)");
    EXPECT_EQ(qwen()("<tool_call><function=f><parameter=i>\n12"), R"(||f{"i": "12)");
    const Reply broken{"", "", {{"f", "{\"i"}}};
    EXPECT_EQ(broken.message().calls.at(0).arguments["unparsed"], "{\"i");
}

TEST(HarmonyReply, SortsMessagesByChannel) {
    EXPECT_EQ(
        harmony()(
            "<|channel|>analysis<|message|>a <|b|><|end|><|start|>assistant<|channel|>final<|message|> 锯\n<|return|>"),
        "a <|b|>| 锯\n");
    EXPECT_EQ(harmony()("<|channel|>commentary<|message|>a<|end|><|start|>assistant<|channel|>analysis<|message|>b"
                        "<|channel|>final<|message|>c"),
              "b|a\n\nc");
    EXPECT_EQ((Parsing{ReplyFormat::harmony, "<|start|>assistant<|channel|>analysis<|message|>", {}})("a"), "a|");
}

TEST(HarmonyReply, ReadsCallsInEveryForm) {
    for (const std::string header :
         {"<|channel|>commentary to=functions.f <|constrain|>json", " to=functions.f<|channel|>commentary json",
          "<|channel|>analysis to=functions.f", "<|channel|>commentary to=functions.f<|constrain|>json"}) {
        EXPECT_EQ(harmony()(header + "<|message|>{\n  \"i\": 1}"), "||f{\n  \"i\": 1}");
        EXPECT_EQ(
            harmony()("<|channel|>analysis<|message|>a<|end|><|start|>assistant" + header + "<|message|>{}<|call|>"),
            "a||f{}");
    }
    EXPECT_EQ((Parsing{ReplyFormat::harmony, "", {}})("<|channel|>commentary to=functions.f<|message|>{}"),
              "|to=functions.f {}");
}

TEST(HarmonyReply, ForgivesAHeaderThatHasOnlyOneReading) {
    EXPECT_EQ(harmony()("<|channel|>final json is fine"), "|json is fine");
    EXPECT_EQ(harmony()("<|channel|>analysis a<|end|><|start|>assistant<|channel|>final<|message|>b"), "a|b");
    EXPECT_EQ(harmony()("<|channel|>commentary to=functions.f <|constrain|>json{\"i\": 1}"), R"(||f{"i": 1})");
    EXPECT_EQ(harmony()("<|channel|>commentary functions.f<|message|>{}"), "||f{}");
    EXPECT_EQ(harmony()("<|channel|>analysis?<|message|>a"), "a|");
    EXPECT_EQ(harmony()("<|channel|>commentary to=python<|message|>1 + 1"), "to=python 1 + 1|");
}

TEST(HarmonyReply, KeepsAsTextWhatIsNoHeader) {
    for (const std::string written : {"just words", "<|channel|>Hello there", "a <|en"})
        EXPECT_EQ(harmony()(written), "|" + written);
    EXPECT_EQ(harmony()("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>fin"), "a|");
}

TEST(GemmaReply, ReasonsIfThePromptOrTheModelOpensTheChannel) {
    EXPECT_EQ(gemma()("<|channel>thought\na < 锯\n\nc\n<channel|>  d \n"), "a < 锯\n\nc|  d \n");
    EXPECT_EQ(gemma()("<|channel>thought\n<channel|>b"), "|b");
    EXPECT_EQ(gemma()("a<|channel>b<channel|>c<channel|>d"), "b|a\n\nc\n\nd");
    EXPECT_EQ(gemma("<|channel>thought\n")("a<channel|>b"), "a|b");
    EXPECT_EQ(gemma("<|channel>thought\n")("<|channel>thought\ncut short <chan"), "cut short <chan|");
    EXPECT_EQ(gemma("<|channel>thought\n<channel|>")("thought\nb"), "|thought\nb");
}

TEST(GemmaReply, TurnsArgumentsIntoJson) {
    const std::pair<const char*, const char*> cases[] = {
        {"{}", "{}"},
        {"{s:`7`,i:-7,b:true,x:1e-07}", R"({"s": "7", "i": -7, "b": true, "x": 1e-07})"},
        {"{o:{a:[[],{},[1,`]`]],größe 2:null},n:None}",
         R"({"o": {"a": [[], {}, [1, "]"]], "größe 2": null}, "n": null})"},
        {" { `a:b` : 1 ,\n \"c\": \"}\\\"\n\", d: [1, ], }", R"({"a:b": 1, "c": "}\"\n", "d": [1]})"},
        {"{a:oak tree,b:NaN,c:12345678901234567890123}",
         R"({"a": "oak tree", "b": "NaN", "c": 12345678901234567890123})"},
    };
    for (const auto& [written, expected] : cases) EXPECT_EQ(gemma()(gemma_call(written)), text("||f{}", expected));
}

TEST(GemmaReply, ReadsAStringThatLacksItsDelimiters) {
    EXPECT_EQ(gemma()(gemma_call("{i:5,s:Oslo, Norway`,b:true}")), R"(||f{"i": 5, "s": "Oslo, Norway", "b": true})");
    EXPECT_EQ(gemma()(gemma_call("{s:2024,o:{s:1}}")), R"(||f{"s": "2024", "o": {"s": 1}})");
    EXPECT_EQ(gemma()(gemma_call("{s:None}")), R"(||f{"s": null})");
    EXPECT_EQ(gemma()(gemma_call("{x:oak,s:`,`}")), R"(||f{"x": "oak", "s": ","})");
}

TEST(GemmaReply, KeepsAStringExactly) {
    for (const std::string value : {"", "\n", "  if a < \"b\":\n\t\\n 锯\n", "},b:<|\"<channel|><tool_call|>"})
        EXPECT_EQ(gemma()(gemma_call("{s:`" + value + "`}")), "||f{\"s\": " + Json(value).dump() + "}");
}

TEST(GemmaReply, ReadsCallsAmongText) {
    EXPECT_EQ(gemma()("<|channel>thought\na<channel|>b\n" + gemma_call("{i:1}") + gemma_call("-2.x{}", "") + "\nc"),
              R"(a|b

c|f{"i": 1}|f-2.x{})");
    EXPECT_EQ(gemma()("<|channel>thought\na\n" + gemma_call("{}")), "a||f{}");
}

TEST(GemmaReply, KeepsAsTextWhatIsNoCall) {
    for (const std::string written :
         {"use <|tool_call> tags", "<|tool_call>call:f", "<|tool_call>call: {}<tool_call|>"})
        EXPECT_EQ(gemma()(written), "|" + written);
    EXPECT_EQ((Parsing{ReplyFormat::gemma, "", {}})(gemma_call("{}")), "|" + gemma_call("{}"));
}

TEST(GemmaReply, LeavesABrokenCallUnclosed) {
    EXPECT_EQ(gemma()(gemma_call("{s:`half", "<|")), R"(||f{"s": "half<|)");
    EXPECT_EQ(gemma()(gemma_call("{i:12", "")), R"(||f{"i": "12)");
    EXPECT_EQ(gemma()(gemma_call("{i:12") + gemma_call("{}")), R"(||f{"i": 12|f{})");
    EXPECT_EQ(gemma()(gemma_call("{s:`a` b}", "")), R"(|b}|f{"s": "a")");
    const std::string too_long(1100, 'k');
    EXPECT_EQ(gemma()(gemma_call("{" + too_long + ":1}", "")), "|" + too_long + ":1}|f{");
}

TEST(GemmaTokens, ThatSpellATagInPiecesStayText) {
    const auto parser = gemma().create();
    Reply reply;
    for (const char* token :
         {"<|", "channel>", "<|tool_call>", "call:f{<", "k:", "<|\"|>", "<", "|\"|>", "<|\"|>", "}"})
        for (const ReplyEvent& event : parser->feed_token(token)) reply.add(event);
    EXPECT_EQ(show(reply), R"(|<|channel>|f{"<k": "<|\"|>"})");
}

TEST(LlamaReply, IsACallOnlyIfItNamesADeclaredTool) {
    const Parsing llama{ReplyFormat::llama, "", tools()};
    const std::string call = R"({"name": "f", "parameters": {"s": "}"}})";
    for (const std::string& written : {call, "<|python_tag|>" + call, R"({"type": "function", )" + call.substr(1)})
        EXPECT_EQ(llama(written), R"(||f{"s": "}"})");
    EXPECT_EQ(llama("a\n<|python_tag|>" + call + "; " + call), R"(|a|f{"s": "}"}|f{"s": "}"})");
    for (const std::string& written : std::vector<std::string>{
             R"({"name": "f", "age": 36})", R"({"name": "g", "parameters": {}})", "Send " + call + "\n"})
        EXPECT_EQ(llama(written), "|" + written);
}

TEST(AnyReply, ACallThatIsShownAsCodeIsText) {
    const std::pair<Parsing, std::string> formats[] = {
        {qwen(), xml_call("")},
        {qwen(), R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)"},
        {gemma(), gemma_call("{}")}};
    const std::pair<const char*, const char*> quotes[] = {{"So:\n```xml\n", "\n```\nShall I?"},
                                                          {"So: ```\n", "\n```"},
                                                          {"````\n```\n", "\n```\n````"},
                                                          {"  ~~~\n", "\n~~~"},
                                                          {"Write `", "` for it."}};
    for (const auto& [parsing, call] : formats) {
        for (const auto& [before, after] : quotes)
            EXPECT_EQ(parsing(before + call + after), "|" + (before + call + after));
        // The last fence is one that the model has forgotten to close.
        for (const std::string before : {"```\nx\n```", "```\nx```", "`x` and ``` too", "a ` b", "~~a~~", "```\nx"})
            EXPECT_EQ(parsing(text("{}\n{}", before, call)), "|" + before + "|f{}");
    }
    const std::string shown = "```\n<|end|><|start|>assistant to=functions.f<|message|>{}\n```";
    EXPECT_EQ(harmony()("<|channel|>final<|message|>" + shown), "|" + shown);
}

TEST(AnyReply, StreamsAsSoonAsItCan) {
    const auto after = [](const Parsing& parsing, std::string_view written) {
        Reply reply;
        for (const ReplyEvent& event : parsing.create()->feed(written)) reply.add(event);
        return show(reply);
    };
    EXPECT_EQ(after(qwen("<think>"), "a <b\n</"), "a <b|");
    EXPECT_EQ(after(qwen(), "<tool_call>\n<function=f>\n<parameter=s>\nab"), R"(||f{"s": "ab)");
    EXPECT_EQ(after(qwen(), R"(<tool_call>{"name": "f", "arguments": {"s)"), R"(||f{"s)");
    EXPECT_EQ(after(harmony(), "<|channel|>commentary to=functions.f<|message|>{\"s"), R"(||f{"s)");
    EXPECT_EQ(after(gemma(), gemma_call("{s:`ab", "")), R"(||f{"s": "ab)");
}

TEST(AnyReply, CanHaveItsReasoningEnded) {
    const std::pair<Parsing, const char*> cases[] = {
        {qwen(), "<think>a"},
        {{ReplyFormat::harmony, "", {}}, "<|channel|>analysis<|message|>a"},
        {gemma(), "<|channel>thought\na"}};
    for (const auto& [parsing, opening] : cases) {
        const auto parser = parsing.create();
        EXPECT_FALSE(parser->in_reasoning());
        parser->feed(opening);
        EXPECT_TRUE(parser->in_reasoning());
        parser->feed(parser->reasoning_end());
        EXPECT_FALSE(parser->in_reasoning());
        EXPECT_EQ(parsing(opening + std::string(parser->reasoning_end()) + "b"), "a|b");
    }
}

TEST(HarmonyTokens, ThatSpellATagInPiecesStayText) {
    const auto parser = harmony().create();
    Reply reply;
    for (const char* token : {"<|channel|>", "final", "<|message|>", "<|", "channel", "|>", "commentary to=functions.f",
                              "<", "|message|>", "{}", "<|", "end|>", "<|end|>"})
        for (const ReplyEvent& event : parser->feed_token(token)) reply.add(event);
    EXPECT_EQ(reply, (Reply{.answer = "<|channel|>commentary to=functions.f<|message|>{}<|end|>"}));
}

TEST(HarmonyReasoning, ThatBeginsAgainCanBeEndedForGood) {
    const auto parser = harmony().create();
    for (const bool is_final : {false, true}) {
        parser->feed("<|channel|>analysis<|message|>a");
        EXPECT_EQ(parser->reasoning_end().ends_with("final<|message|>"), is_final);
        parser->feed(parser->reasoning_end());
    }
}

// Every sequence of three fragments, in each state that a parser can be in.
TEST(AnyReply, IsTheSameWhereverItIsCutAndKeepsItsWords) {
    const std::vector<std::string> qwen_fragments = {"Z",
                                                     "\n",
                                                     "<",
                                                     "\"",
                                                     "}",
                                                     "</think>",
                                                     "<tool_call>",
                                                     "</tool_call>",
                                                     "<function=f>",
                                                     "</function>",
                                                     "<parameter=i>",
                                                     "</parameter>",
                                                     "{"};
    const std::vector<std::string> harmony_fragments = {
        "Z", " ", "<", "<|start|>", "<|channel|>", "<|end|>", "analysis", "<|channel|>final<|message|>"};
    const auto try_all = [](const Parsing& parsing, const std::string& start,
                            const std::vector<std::string>& fragments) {
        for (size_t n = fragments.size(), i = 0; i < n * n * n; ++i) {
            const std::string written = start + fragments[i % n] + fragments[i / n % n] + fragments[i / n / n] + "Z";
            const std::string whole = parsing.in_parts(written, written.size(), 1);
            ASSERT_EQ(parsing.in_parts(written, 0, 1), whole) << written;
            // Words within a whole header are markup.
            if (written.find("<|message|>", start.size()) == written.npos) {
                ASSERT_EQ(std::ranges::count(whole, 'Z'), std::ranges::count(written, 'Z')) << written << "\n" << whole;
            }
        }
    };
    for (const char* start : {"", "<think>", "```\n", "<think><tool_call><function=f></tool_call>",
                              "<tool_call><function=f>", "<tool_call><function=f><parameter=s>",
                              "<tool_call><function=f><parameter=i>", R"(<tool_call>{"name":"f","arguments":{)"})
        try_all(qwen(), start, qwen_fragments);
    for (const char* start : {"", "<|channel|>analysis<|message|>", " to=functions.f<|message|>"})
        try_all(harmony(), start, harmony_fragments);
    const std::vector<std::string> gemma_fragments = {
        "Z",           " ", "<", "\"",     ":",          ",",          "{",
        "}",           "[", "]", "<|\"|>", "<|channel>", "<channel|>", "<|tool_call>call:",
        "<tool_call|>"};
    for (const std::string& start :
         {std::string(), gemma_call("{", ""), gemma_call("{a:", ""), gemma_call("{a:[`", "")})
        try_all(gemma(), start, gemma_fragments);
}

}  // namespace
}  // namespace kerf
