#include "tests/cli/program.h"

namespace kerf::test {
namespace {

using ConstraintFlags = ProgramTest;

TEST_F(ConstraintFlags, HoldTheAnswerToAFileOrToTheTextItself) {
    const auto answer = [&](const char* flag, const std::string& value) {
        return run(on(model_, "run", {"Hi", "--temp", "0", flag, value})).out;
    };
    EXPECT_EQ(answer("--json-schema", home_.write("s.json", "\xEF\xBB\xBF{\"const\":\r\n\"é\"}")), "\"é\"\n");
    EXPECT_EQ(answer("--json-schema", R"({"type": "null"})"), "null\n");
    EXPECT_EQ(answer("--grammar", home_.write("g.ebnf", "root ::= word \"?\"\r\nword ::= [A-Z] [a-z]{4}\r\n")),
              "Hello?\n");
    EXPECT_TRUE(run(on(model_, "run", {"Hi", "--json-object", "-n", "1"})).out.starts_with('{'));
}

TEST_F(ConstraintFlags, ALogitBiasFavoursAndBansTokens) {
    const auto biased = [&](const std::string& list) {
        return run(on(model_, "run", {"Hi", "--temp", "0", "-n", "1", "--logit-bias", list}));
    };
    EXPECT_EQ(biased("98+100").out, "b\n");
    EXPECT_EQ(biased(text("99+0.5,{}-inf", +ScriptedModel::first_piece)).out, "c\n");
    EXPECT_TRUE(refused(biased("98"), 2, {"--logit-bias", "15043+2"}));
    EXPECT_TRUE(refused(biased("98+101"), 2, {"--logit-bias", "100"}));
    EXPECT_TRUE(refused(biased("288+1"), 1, {"288", "287"}));
    EXPECT_EQ(run(on(model_, "chat", {"-n", "1"}), "/set logit-bias 98+100\nA\n/set logit-bias default\nB\n").out,
              "b\nHello\n");
}

TEST_F(ConstraintFlags, AFaultIsToldBeforeTheModelIsLookedFor) {
    const auto outcome = [&](const char* flag, const std::string& value) {
        return run(command({"run", "./absent", "Hi", flag, value}));
    };
    EXPECT_TRUE(
        refused(outcome("--json-schema", home_.write("s.json", R"({"items": 1})")), 1, {"s.json: #/items must be"}));
    EXPECT_TRUE(refused(outcome("--grammar", home_.write("g.ebnf", "root ::= (")), 1, {"g.ebnf", "line 1"}));
    EXPECT_TRUE(refused(run(on(model_, "run", {"Hi", "--json-object", "--json-schema", "{}"})), 2, {"only one"}));
}

}  // namespace
}  // namespace kerf::test
