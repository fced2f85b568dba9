// What the grammar for a schema allows. tests/clients/check_constraints.py holds it to an independent validator.
#include "tests/runtime/constraints/grammars.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

using Texts = std::vector<std::string>;

Constraint constraint_of(std::string_view schema) {
    return Constraint::of_schema(Json::parse(schema, "test"), "s.json");
}

void expect(std::string_view schema, const Texts& allowed, const Texts& refused) {
    const std::unique_ptr<TokenMasks> masks = masks_for(constraint_of(schema));
    for (const std::string& value : allowed) EXPECT_TRUE(allows(*masks, value)) << value << " for " << schema;
    for (const std::string& value : refused) EXPECT_FALSE(allows(*masks, value)) << value << " for " << schema;
}

std::string letters(size_t count) { return '"' + std::string(count, 'a') + '"'; }

TEST(Schema, AnyValueIsStandardJsonWithLittleSpace) {
    expect("{}", {"null", "-0.5e+3", R"("\"\u00e9\ud83d\ude00 é")", R"({"a": [1, {}], "": true})", "[\n  1,\n  2\n]"},
           {"", "01", "1.", "1e400", "NaN", "[1,]", "{'a': 1}", "\"\t\"", R"("\ud83d")", R"("\x")", "[  1]", "1 ",
            "\"<|im_start|>\"", "\"<think>\""});
}

TEST(Schema, IntegersKeepTheirBoundsAndStep) {
    for (const int step : {1, 7, 10}) {
        const auto masks = masks_for(constraint_of(
            text(R"({{"type": "integer", "minimum": -35.5, "exclusiveMaximum": 210, "multipleOf": {}}})", step)));
        for (int value = -120; value <= 320; ++value)
            EXPECT_EQ(allows(*masks, std::to_string(value)), value >= -35 && value < 210 && value % step == 0) << value;
    }
    expect(R"({"type": "integer", "maximum": 9007199254740993, "minimum": -9223372036854775807})",
           {"9007199254740993", "-9223372036854775807"}, {"9007199254740994", "-9223372036854775808", "1.5"});
    expect(R"({"type": "integer", "minimum": 3, "exclusiveMinimum": true})", {"4", "12345678901234567890"}, {"3"});
}

TEST(Schema, NumbersKeepTheirBoundsWhenTheyAreReadAsDoubles) {
    expect(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.5", "0.00001", "0.999"},
           {"0", "0.0", "-0", "1", "1.0", "0.99999999999999999", "5e1"});
    expect(R"({"type": "number", "minimum": -2.25, "maximum": -0.1})", {"-2.25", "-2.250", "-2", "-0.1", "-1.999"},
           {"-2.251", "-2.3", "-0.09", "0", "-0", "1"});
    expect(R"({"type": "number", "multipleOf": 0.25, "minimum": 0})", {"0", "1.5", "12.75", "3.00"},
           {"0.1", "1.2", "-1"});
}

TEST(Schema, AStringsLengthCountsCharactersAndAllowsEscapes) {
    expect(R"({"minLength": 2, "maxLength": 4})", {R"("é锯🪚x")", R"("a\n")", R"("a\"b\"")"},
           {letters(1), letters(5), R"("ab\n\n\n")", "\"a\tb\""});
    expect(R"({"maxLength": 1000})", {letters(1000), R"("one\n\ntwo \"2\"\n")"},
           {letters(1001), '"' + std::string(999, 'a') + "\\na\""});
    expect(R"({"minLength": 1})", {letters(300), R"("\"a\"")"}, {letters(0)});
}

TEST(Schema, APatternIsSearchedForAndIsAboutTheDecodedString) {
    expect(R"({"pattern": "^https?://"})", {R"("https://a b")"}, {R"(" http://")"});
    expect(R"({"pattern": "\\d{2}"})", {R"("a12b")"}, {R"("1a2")"});
    expect(R"re({"pattern": "^(?:[^a-c\\s]|\")+\\\\$|^$"})re", {R"("")", R"("é\"\\")"},
           {R"("a\\")", R"(" \\")", R"("x\")"});
    expect(R"({"pattern": "^[a-z][\\w-]*$", "minLength": 2, "maxLength": 70})", {letters(2), letters(70), R"("a-_1")"},
           {letters(1), letters(71)});
}

TEST(Schema, FormatsAreKeptUnlessLengthsWouldCutThem) {
    expect(R"({"format": "date"})", {R"("2024-02-29")", R"("1999-12-31")"}, {R"("2023-02-29")", R"("2024-04-31")"});
    expect(R"({"format": "ipv6"})", {R"("::1")", R"("fe80::1:2")"}, {R"("1::2::3")"});
    expect(R"({"format": "uri", "maxLength": 9})", {R"("http://a")"}, {R"("http://abc")"});
    expect(R"({"type": "string", "format": "password"})", {R"("* *")"}, {"1"});
}

TEST(Schema, LiteralsMustFitWhatStandsBesideThem) {
    expect(R"({"type": ["string", "null"], "enum": ["a", "bb", "é\"", 1, null], "minLength": 2})",
           {R"("bb")", R"("é\"")", "null"}, {R"("a")", "1"});
    expect(R"({"const": null})", {"null"}, {"0"});
}

TEST(Schema, ArraysKeepTheirCounts) {
    const auto masks = masks_for(constraint_of(R"({"items": {"const": 0}, "minItems": 3, "maxItems": 41})"));
    for (size_t count = 0; count < 45; ++count)
        EXPECT_EQ(allows(*masks, Json(Json::Array(count, 0)).dump()), count >= 3 && count <= 41) << count;
    expect(R"({"prefixItems": [{"type": "null"}, {"type": "boolean"}], "items": false, "minItems": 1})",
           {"[null]", "[null, true]"}, {"[]", "[true]", "[null, true, 1]"});
    expect(R"({"items": [{"type": "null"}], "additionalItems": {"const": 1}})", {"[null,1,1]"}, {"[null,2]"});
}

TEST(Schema, PropertiesKeepTheirOrderAndOtherKeysCannotStandInForThem) {
    expect(R"({"properties": {"a": {"const": 1}, "größe": {"const": 2}, "c": {"const": 3}}, "required": ["größe"]})",
           {R"({"größe": 2})", R"({"a":1,"größe":2,"c":3})"}, {"{}", R"({"a": 1})", R"({"größe": 2, "d": 4})"});
    expect(R"({"properties": {"ab": {"const": 1}, "no": false}, "additionalProperties": {"const": 2}})",
           {"{}", R"({"ab": 1, "a": 2, "abc": 2, "é": 2})"}, {R"({"ab": 2})", R"({"a\u0062": 2})", R"({"no": 2})"});
    expect(R"({"properties": {"a": {}, "b": {}, "c": {}}, "minProperties": 2, "maxProperties": 2})",
           {R"({"a":1,"c":1})", R"({"b":1,"c":1})"}, {R"({"b":1})", R"({"a":1,"b":1,"c":1})"});
    expect(R"({"propertyNames": {"enum": ["x"]}, "maxProperties": 1})", {R"({"x": 1})"},
           {R"({"y": 1})", R"({"x":1,"x":1})"});
    expect(R"({"patternProperties": {"^n\\d$": {"type": "null"}}})", {R"({"n1": null})"}, {R"({"n1": 1})"});
}

TEST(Schema, ReferencesAndCombinationsAllHoldAtOnce) {
    expect(R"({"$defs": {"a/b é": {"type": "integer", "minimum": 2}}, "$ref": "#/$defs/a~1b%20é", "maximum": 3})",
           {"2", "3"}, {"1", "4"});
    expect(R"({"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "required": ["next"]})",
           {R"({"next": {"next": null}})"}, {R"({"next": {}})"});
    expect(
        R"({"allOf": [{"properties": {"a": {"minimum": 1}}}, {"properties": {"a": {"maximum": 2}}, "required": ["a"]}]})",
        {R"({"a": 1.5})"}, {"{}", R"({"a": 3})"});
    expect(R"({"properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})",
           {R"({"b": 1})"}, {"{}"});
    expect(R"({"oneOf": [{"properties": {"k": {"const": 1}}, "required": ["k"], "type": "object"},
                         {"properties": {"k": {"const": 2}}, "required": ["k"], "type": "object"}, {"type": "null"}]})",
           {R"({"k": 2})", "null"}, {R"({"k": 3})"});
}

TEST(Schema, OpenAisWrappingIsTakenOff) {
    expect(R"({"name": "n", "strict": true, "schema": {"type": "null"}})", {"null"}, {"1"});
    expect(R"({"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "null"}}})", {"null"}, {"1"});
}

TEST(Schema, AFaultIsRefusedWithItsPlace) {
    const auto refused = [](Status status, const char* part, const char* words) {
        const std::string schema = text(R"({{"required": ["a/b"], "properties": {{"a/b": {}}}}})", part);
        EXPECT_TRUE(fails_with(status, {text("s.json: #/properties/a~1b{}", words)}, [&] {
            masks_for(constraint_of(schema));
        })) << part;
    };
    refused(Status::invalid_argument, "3", " must be an object");
    refused(Status::invalid_argument, R"({"type": "str"})", "/type must be");
    refused(Status::invalid_argument, R"({"items": {"maxLength": -1}})", "/items/maxLength must be");
    refused(Status::invalid_argument, R"({"required": true})", "/required must be");
    refused(Status::invalid_argument, R"({"$ref": "#/$defs/x"})", "/$ref is");
    refused(Status::invalid_argument, R"({"anyOf": [{"$ref": "#/properties/a~1b"}]})", " refers to itself");
    refused(Status::invalid_argument, R"({"pattern": "(a"})", "/pattern has a (");
    refused(Status::invalid_argument,
            R"({"type": "object", "properties": {"size": {}}, "required": ["Size"], "additionalProperties": false})",
            R"(/required names "Size")");
    refused(Status::invalid_argument, R"({"enum": []})", " allows no value");
    refused(Status::invalid_argument, R"({"minimum": 2, "maximum": 1})", " allows no value");
    refused(Status::invalid_argument, R"({"required": ["x"], "properties": {"x": {"$ref": "#/properties/a~1b"}}})",
            " requires itself");
    refused(Status::unsupported, R"({"$ref": "other.json"})", "/$ref is");
    refused(Status::unsupported, R"({"not": {"type": "null"}})", "/not is not supported");
    refused(Status::unsupported, R"({"uniqueItems": true})", "/uniqueItems is not supported");
    refused(Status::unsupported, R"re({"pattern": "(?=a)"})re", "/pattern looks ahead");
    refused(Status::unsupported, R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})",
            "/oneOf has options 0 and 1");
    refused(Status::unsupported, R"({"oneOf": [{"type": "null"}, {"minimum": 1}]})", "/oneOf has options");
    refused(Status::unsupported, R"({"minProperties": 2})", "/minProperties");
    refused(Status::unsupported, R"({"multipleOf": 7, "minimum": 1, "maximum": 6})", " allows no value");
}

TEST(Schema, CombinationsThatMultiplyAreRefused) {
    const Json choice = Json::parse(R"({"anyOf": [{"minimum": 1}, {"maximum": 9}]})", "");
    EXPECT_TRUE(fails_with(Status::unsupported, {"too many combinations"}, [&] {
        Constraint::of_schema(Json::Object{{"allOf", Json::Array(40, choice)}}, "s.json");
    }));
}

}  // namespace
}  // namespace kerf::test
