#include "base/json.h"

#include <cmath>

#include "tests/support/support.h"

namespace kerf::test {
namespace {

Json parse(std::string_view document) { return Json::parse(document, "doc.json"); }

TEST(Json, KeepsKindsAndTheOrderOfKeys) {
    const std::string document = R"({"z":[1,-2.5,1.0,true,null],"a":{"":"é\"\\\n\u0001"},"big":9223372036854775807})";
    EXPECT_EQ(parse(document).dump(), document);
    EXPECT_EQ(parse(R"({"a":[1],"b":{}})").dump(2), "{\n  \"a\": [\n    1\n  ],\n  \"b\": {}\n}");
}

TEST(Json, ReadsNumbersAsPythonDoes) {
    EXPECT_EQ(parse("1e-06").number(""), 1e-6);
    EXPECT_EQ(parse("0.30000000000000004").number(""), 0.1 + 0.2);
    EXPECT_EQ(parse("18446744073709551616").number(""), 0x1p64);
    EXPECT_FALSE(parse("1.0").is_integer());
    EXPECT_TRUE(std::isnan(parse("NaN").number("")));
    EXPECT_EQ(parse("-Infinity").number(""), -INFINITY);
}

TEST(Json, DecodesEscapesAndSurrogatePairs) {
    EXPECT_EQ(parse(R"("\u00e9\ud83d\ude00\u0000")").string(""), std::string("é😀") + '\0');
}

TEST(Json, LookupsChainAndTheLastDuplicateWins) {
    Json document = parse(R"({"a": {"b": 1, "b": 2}})");
    EXPECT_EQ(document["a"]["b"], Json(2));
    EXPECT_TRUE(document["x"]["y"]["z"].is_null());
    document.set("a", 3);
    document.set("c", "d");
    EXPECT_EQ(document.dump(), R"({"a":3,"c":"d"})");
}

TEST(Json, AValueOfTheWrongKindIsNamed) {
    EXPECT_TRUE(fails_with(Status::bad_file, {"size must be a whole number, but is 1.5"},
                           [] { parse("1.5").integer("size"); }));
    EXPECT_TRUE(fails_with(Status::bad_file, {"name must be a string, but is missing"}, [] { Json().string("name"); }));
}

TEST(Json, AMalformedDocumentIsRefusedWithItsLine) {
    EXPECT_TRUE(fails_with(Status::bad_file, {"doc.json", "line 3"}, [] { parse("{\n\"a\": 1,\n}"); }));
    for (const std::string_view document :
         std::initializer_list<std::string_view>{"", "[1", "1 2", "\"\xff\"", {"1\0x", 3}})
        EXPECT_TRUE(fails_with(Status::bad_file, {"not valid JSON"}, [&] { parse(document); })) << document;
}

TEST(Json, ASlipOfHandEditingIsNamed) {
    const std::pair<const char*, const char*> slips[] = {
        {"```json\n{}\n```", "line 1: Remove the Markdown code fence"},
        {"{}\n```", "line 2: Remove the Markdown code fence"},
        {"// mine\n{}", "line 1: JSON has no comments"},
        {"{\n\"a\": 1 /* was 2 */}", "line 2: JSON has no comments"},
        {"[1, # first\n2]", "line 1: JSON has no comments"},
        {"{\"a\": 1,\r\n}", "line 2: No comma may follow the last item"},
        {"[1, ]", "line 1: No comma may follow the last item"},
        {"{'a': 1}", "line 1: Strings need straight double quotes"},
        {"[“a”]", "line 1: Strings need straight double quotes"},
        {"{\"a\": }", "line 1: Invalid value"},
        {"[\"\\'\"]", "line 1: Invalid escape character"}};
    for (const auto& slip : slips)
        EXPECT_TRUE(fails_with(Status::bad_file, {slip.second}, [&] { parse(slip.first); })) << slip.first;
}

TEST(Json, NestingIsBounded) {
    EXPECT_TRUE(parse(std::string(Json::kMaxDepth, '[') + std::string(Json::kMaxDepth, ']')).is_array());
    EXPECT_TRUE(fails_with(Status::bad_file, {"nests deeper"}, [] { parse(std::string(1'000'000, '[')); }));
}

TEST(Json, AWholeNumberMayBeWrittenWithAPoint) {
    EXPECT_EQ(Json::parse("4096.0", "").integer("size"), 4096);
    EXPECT_EQ(Json::parse("-1e3", "").integer("size"), -1000);
    for (const char* inexact : {"1e16", "NaN", "Infinity"})
        EXPECT_TRUE(fails_with(Status::bad_file, {"whole number"}, [&] { Json::parse(inexact, "").integer("size"); }));
}

}  // namespace
}  // namespace kerf::test
