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
