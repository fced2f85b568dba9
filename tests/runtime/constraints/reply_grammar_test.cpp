#include <algorithm>
#include <latch>
#include <thread>
#include <utility>

#include "tests/runtime/constraints/grammars.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

using Opening = ReplyForm::Opening;
using Texts = std::vector<std::string>;

// The tool f has these properties, of which `a` is required. The tool g is not strict.
ReplyForm with_tools(ReplyForm form, std::string_view properties = R"("a": {"enum": [1, 2]})") {
    form.tools =
        Json::parse(text(R"([{{"name": "f", "strict": true, "parameters": {{"properties": {{{}}}, "required": ["a"]}}}},
        {{"name": "g", "parameters": {{"properties": {{"x": {{"uniqueItems": true}}}}}}}}])",
                         properties),
                    "")
            .array("");
    return form;
}

void expect(const Constraint& constraint, const ReplyForm& form, const Texts& allowed, const Texts& refused,
            bool one_call = false) {
    const std::unique_ptr<TokenMasks> masks = masks_for(constraint, form, one_call);
    for (const std::string& reply : allowed) EXPECT_TRUE(allows(*masks, reply)) << reply;
    for (const std::string& reply : refused) EXPECT_FALSE(allows(*masks, reply)) << reply;
}

const ReplyForm kQwen{.format = ReplyFormat::qwen}, kXml{.format = ReplyFormat::qwen, .calls_in_xml = true};
const Constraint kCall{.needs_call = true};

std::string json_call(const char* name, const char* arguments) {
    return text("<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>", name, arguments);
}

std::string xml_call(const std::string& value) {
    return "<tool_call>\n<function=f>\n<parameter=a>\n" + value + "\n</parameter>\n</function>\n</tool_call>";
}

TEST(ReplyGrammar, AFreeReplyHasNone) {
    ReplyForm form = with_tools(kQwen);
    form.tools.erase(form.tools.begin());
    EXPECT_FALSE(reply_grammar({}, form, true, tagged_tokenizer()));
}

TEST(ReplyGrammar, TheAnswerIsHeldFromWhereTheReasoningEnds) {
    const Constraint object = Constraint::of_any_object("it");
    expect(object, kQwen, {"{}", "<think>a {\n</think>\n\n{}"},
           {"a", "<think>a", "<think>a</think>", "<think></think>a"});
    expect(object, {.format = ReplyFormat::qwen, .opening = Opening::reasoning}, {"a\n</think>\n\n{}"}, {"{}"});
    expect(object, {.format = ReplyFormat::qwen, .opening = Opening::answer}, {"{}"}, {"<think></think>{}"});
    expect(object, {.format = ReplyFormat::gemma}, {"{}", "<|channel>thought\na<channel|>{}"},
           {"<|channel>thought\n{}"});
    const std::string analysis = "<|channel|>analysis<|message|>a<|end|><|start|>assistant";
    expect(object, {.format = ReplyFormat::harmony},
           {analysis + "<|channel|>final<|message|>{}", "<|channel|>final <|constrain|>json<|message|>{}"},
           {"{}", analysis, analysis + "<|channel|>final<|message|>a"});
}

TEST(ReplyGrammar, AStrictToolLeavesTheAnswerFreeAndOtherToolsLoose) {
    expect(
        {}, with_tools(kQwen),
        {"Hello", "Write `<tool_call>` first.", "So:\n" + json_call("f", R"({"a": 1})"), json_call("g", R"({"y": 1})")},
        {json_call("f", R"({"a": 3})"), json_call("h", "{}"), "<function=f>",
         "<think>" + json_call("g", "{}") + "</think>"});
}

TEST(ReplyGrammar, ACallCanBeDemandedNamedAndLimitedToOne) {
    const std::string f = json_call("f", R"({"a": 1})"), g = json_call("g", R"({"x": [1]})");
    expect(kCall, with_tools(kQwen), {f, f + "\n" + g}, {"", "Hello", "So: " + f, f + "Done"});
    expect(kCall, with_tools(kQwen), {g}, {f + "\n" + g}, /*one_call=*/true);
    expect({.needs_call = true, .function = "f"}, with_tools(kQwen), {f}, {g, f + "\n" + f});
    expect(Constraint::of_any_object("it"), with_tools(kQwen), {f, "{}"}, {"Hello"});
}

TEST(ReplyGrammar, QwensParametersAreBareTextThatItsParserReadsAsMeant) {
    expect(kCall, with_tools(kXml, R"("a": {"type": "string"})"),
           {xml_call("if (a < b)\n  \"c\" </p>\n"), xml_call("")},
           {xml_call("a</parameter>b"), "<tool_call>\n<function=f>\n</function>\n</tool_call>"});
    expect(kCall, with_tools(kXml, R"("a": {"type": "string", "minLength": 1, "maxLength": 20})"),
           {xml_call("a\n<b>x</b>")}, {xml_call(""), xml_call(std::string(21, 'a'))});
    expect(kCall, with_tools(kXml, R"("a": {"enum": ["x", "1", 2, true]})"),
           {xml_call("x"), xml_call("2"), xml_call("True")}, {xml_call("\"x\""), xml_call(" x"), xml_call("1")});
    expect(kCall, with_tools(kXml, R"("a": {"type": ["string", "array"], "items": {"type": "null"}})"),
           {xml_call("7 days"), xml_call("[null]")}, {xml_call("[1]")});
}

TEST(ReplyGrammar, GemmasArgumentsHaveSortedBareKeysAndDelimitedStrings) {
    const auto call = [](const char* arguments) { return text("<|tool_call>call:f{}<tool_call|>", arguments); };
    expect(kCall, with_tools({.format = ReplyFormat::gemma}, R"("b": {"items": {"const": 1}}, "a": {"maxLength": 3})"),
           {call("{a:<|\"|>\"\n<<|\"|>,b:[1,1]}")},
           {call("{a:<|\"|>abcd<|\"|>}"), call(R"({"a":"a"})"), call("{b:[]}")});
}

TEST(ReplyGrammar, HarmonysRecipientMayStandInEitherPlace) {
    expect(kCall, with_tools({.format = ReplyFormat::harmony}),
           {R"(<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a":1})",
            R"( to=functions.f<|channel|>commentary json<|message|>{"a":2})"},
           {"<|channel|>final<|message|>a", "<|channel|>commentary to=functions.f<|message|>{}"});
}

TEST(ReplyGrammar, LlamasAnswerMayBeJsonThatIsNoCall) {
    expect({}, with_tools({.format = ReplyFormat::llama}),
           {"Hello", R"({"a": 3})", R"(<|python_tag|>{"name": "f", "parameters": {"a": 1}})"},
           {R"({"name": "f", "parameters": {"a": 3}})"});
}

TEST(ReplyGrammar, WhatCannotBeDemandedIsRefused) {
    const auto refused = [](const Constraint& constraint, const ReplyForm& form, Status status, const char* words) {
        EXPECT_TRUE(fails_with(status, {words}, [&] { masks_for(constraint, form); }));
    };
    refused(kCall, kQwen, Status::invalid_argument, "no tools");
    refused({.needs_call = true, .function = "h"}, with_tools(kQwen), Status::invalid_argument, "\"h\"");
    refused(kCall, with_tools({}), Status::unsupported, "no syntax");
    refused(Constraint::of_any_object("it"), {.opening = Opening::elsewhere}, Status::invalid_argument, "continued");
    refused({}, with_tools(kQwen, R"("a": {"if": {}})"), Status::unsupported, "tool \"f\": #/properties/a/if");
    refused({}, with_tools(kXml, R"("a>": {})"), Status::unsupported, "#/properties/a> has the name");
}

TEST(UsersGrammar, HoldsTheAnswerAndNeverTakesASpecialToken) {
    const Constraint constraint = Constraint::of_grammar("root ::= word \".\"\nword ::= [^.]+ # no line end", "g.ebnf");
    expect(constraint, kQwen, {"a é.", "<think>.</think>a."}, {"a", "a..", "a<|im_start|>.", "a<think>."});
}

TEST(UsersGrammar, AFaultIsRefusedWithItsLine) {
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"g.ebnf", "line 2", "\"b\""},
                           [] { Constraint::of_grammar("root ::= a\na ::= b", "g.ebnf"); }));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"root"}, [] { Constraint::of_grammar("", "g.ebnf"); }));
    const auto endless = masks_for(Constraint::of_grammar("root ::= root \"a\"", "g.ebnf"));
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"g.ebnf", "no token"}, [&] { allowed_tokens(*endless); }));
}

Grammar grammar_of(const char* ebnf) {
    return *reply_grammar(Constraint::of_grammar(ebnf, "g"), {}, false, tagged_tokenizer());
}

TEST(GrammarCompiler, KeepsWhatItHasCompiledApartForEachSalt) {
    const GrammarCompiler compiler(tagged_tokenizer(), {stop_token()});
    const auto compiles = [&](const char* salt) {
        bool was_checked = false;
        compiler.masks(grammar_of("root ::= [a-z]"), {.salt = salt, .check = [&] { was_checked = true; }});
        return was_checked;
    };
    EXPECT_TRUE(compiles("a"));
    EXPECT_FALSE(compiles("a"));
    EXPECT_TRUE(compiles("b"));
    EXPECT_FALSE(compiles("a"));
}

TEST(GrammarCompiler, CompilesAFewAtOnceAndAFurtherOneWaitsUnlessItIsCached) {
    const GrammarCompiler compiler(tagged_tokenizer(), {stop_token()});
    const Grammar cached = grammar_of("root ::= [a-b]"), grammar = grammar_of("root ::= [a-c]");
    compiler.masks(cached, {});

    std::latch begun(GrammarCompiler::kMostAtOnce), may_end(1);
    const auto hold_a_turn = [&] {
        begun.count_down();
        may_end.wait();
        throw Error(Status::cancelled, "cancelled");
    };
    std::array<std::jthread, GrammarCompiler::kMostAtOnce> others;
    for (std::jthread& other : others)
        other = std::jthread([&] {
            EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] { compiler.masks(grammar, {.check = hold_a_turn}); }));
        });
    begun.wait();

    // With no patience, it would fail after its first check if it had begun.
    int checks = 0;
    const auto leave = [&] {
        if (++checks == 3) throw Error(Status::cancelled, "cancelled");
    };
    EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] { compiler.masks(grammar, {.patience = {}, .check = leave}); }));
    EXPECT_NE(compiler.masks(cached, {}), nullptr);
    may_end.count_down();
    EXPECT_NE(compiler.masks(grammar, {}), nullptr);
}

TEST(GrammarCompiler, GivesUpWhenItsTimeIsOverOrItIsCancelledAndKeepsNoFailure) {
    const Grammar grammar = grammar_of("root ::= [a-y] [a-x]");
    const GrammarCompiler& compiler = grammar_compiler();
    EXPECT_TRUE(fails_with(Status::unsupported, {"to compile"}, [&] { compiler.masks(grammar, {.patience = {}}); }));
    const auto cancel = [] { throw Error(Status::cancelled, "cancelled"); };
    EXPECT_TRUE(fails_with(Status::cancelled, {}, [&] { compiler.masks(grammar, {.check = cancel}); }));
    EXPECT_TRUE(allows(*compiler.masks(grammar, {}), "ab"));
}

TEST(GrammarCompiler, OneCompileHoldsUpNoOther) {
    bool other_is_done = false;
    const auto compile_other = [&] {
        if (std::exchange(other_is_done, true)) return;
        std::thread([] {
            EXPECT_TRUE(allows(*grammar_compiler().masks(grammar_of("root ::= [b-c]"), {}), "b"));
        }).join();
    };
    grammar_compiler().masks(grammar_of("root ::= [d-e]"), {.check = compile_other});
    EXPECT_TRUE(other_is_done);
}

TEST(GrammarMasks, ThoseOfDraftsAreTheOnesThatWouldComeAndLeaveNoTrace) {
    const Grammar grammar = grammar_of(R"(root ::= "a" "1" [x-z] "!")");
    const auto token = [](const char* spelling) { return *tagged_tokenizer().find(spelling); };
    const std::vector<int> drafts = {token("a"), token("1"), token("q"), stop_token()};  // the third is illegal
    const size_t words = mask_words(tagged_tokenizer().size()) + 2;                      // as if the model had padding
    const auto drafting = grammar_compiler().masks(grammar, {}), plain = grammar_compiler().masks(grammar, {});
    std::vector<uint32_t> all(words * (drafts.size() + 1), 1), one(words);
    drafting->fill(drafts, all);
    EXPECT_EQ(allowed_tokens(*drafting), allowed_tokens(*plain));
    for (size_t i = 0; i < 3; ++i) {
        plain->fill({}, one);
        EXPECT_TRUE(std::ranges::equal(one, std::span(all).subspan(i * words, words))) << i;
        EXPECT_EQ(one.back(), 0U);
        plain->accept(drafts[i]);
    }
}

}  // namespace
}  // namespace kerf::test
