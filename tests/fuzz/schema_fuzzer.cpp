// A JSON Schema, as an answer's and as a tool's in each reply format. If it is accepted, a walk through its grammar
// must meet no dead end, and a reply that ends must be read as JSON.
#include <algorithm>
#include <functional>
#include <random>

#include "runtime/chat/formats/tool_arguments.h"
#include "runtime/text/text_stream.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/runtime/constraints/grammars.h"

namespace kerf::fuzz {
namespace {

constexpr int kMostTokens = 150;

void walk(const Constraint& constraint, const ReplyForm& form, std::mt19937& random) {
    std::unique_ptr<TokenMasks> masks;
    const auto compile = [&] {
        const Grammar grammar = *reply_grammar(constraint, form, true, test::tagged_tokenizer());
        masks = test::grammar_compiler().masks(grammar, {.patience = std::chrono::seconds(2)});
    };
    if (!may_refuse(compile)) return;
    const std::unique_ptr<ReplyParser> parser = ReplyParser::create(form, "");
    TextStream characters;
    Reply reply;
    for (int step = 0; step < kMostTokens; ++step) {
        std::vector<int> allowed;
        try {
            allowed = test::allowed_tokens(*masks);
        } catch (const Error& error) {
            KERF_ASSERT(error.status() == Status::unsupported);  // too slow
            return;
        }
        // Half of the time it takes a token that closes something, or few walks would end.
        const auto closes = [](int token) {
            const std::string_view bytes = test::tagged_tokenizer().bytes(token);
            return bytes == "\"" || bytes == "]" || bytes == "}" || bytes.size() > 4;
        };
        if (random() % 2 && std::ranges::any_of(allowed, closes)) std::erase_if(allowed, std::not_fn(closes));
        const int token = allowed[random() % allowed.size()];
        const bool ends = token == test::stop_token();
        for (const ReplyEvent& event :
             ends ? parser->finish() : parser->feed_token(characters.push(test::tagged_tokenizer().bytes(token))))
            reply.add(event);
        if (ends) {
            KERF_ASSERT(reply.tool_calls.size() == (constraint.needs_call ? 1 : 0));
            KERF_ASSERT(try_parse(constraint.needs_call ? reply.tool_calls[0].arguments : reply.answer));
            return;
        }
        masks->accept(token);
    }
}

}  // namespace

std::vector<std::string> seeds() {
    return {R"({"properties": {"a": {"enum": ["x", 1, null, [{}]]}, "é b": {"const": "y"}}, "required": ["a"]})",
            R"({"properties": {"i": {"type": "integer", "minimum": -5, "exclusiveMaximum": 99, "multipleOf": 3},
                "n": {"type": ["number", "string"], "maximum": 0.25}}, "minProperties": 1, "maxProperties": 2})",
            R"re({"properties": {"p": {"pattern": "^(a|[^b-d\\s]{2,4})+\\.?$", "minLength": 2}, "d": {"format": "date"},
                "s": {"minLength": 1, "maxLength": 9}}, "additionalProperties": {"type": "boolean"}})re",
            R"({"$defs": {"t": {"prefixItems": [{"type": "null"}], "items": {"$ref": "#/$defs/t"}, "maxItems": 3}},
                "allOf": [{"properties": {"t": {"$ref": "#/$defs/t"}}}, {"anyOf": [{"required": ["t"]}, true]}]})",
            R"({"type": "object", "properties": {"o": {"oneOf": [{"type": "null"}, {"type": "object",
                "propertyNames": {"maxLength": 2}}]}, "m": {"patternProperties": {"^k": {"const": 0}}}}})"};
}

void parse(std::string_view input) {
    const Json schema = Json::parse(input, "the schema");
    std::mt19937 random(std::hash<std::string_view>()(input));
    walk(Constraint::of_schema(schema, "the schema"), {}, random);
    const ReplyForm forms[] = {{.format = ReplyFormat::qwen, .calls_in_xml = true},
                               {.format = ReplyFormat::qwen},
                               {.format = ReplyFormat::gemma},
                               {.format = ReplyFormat::llama}};
    ReplyForm form = forms[random() % std::size(forms)];
    form.tools = {Json(Json::Object{{"name", "f"}, {"strict", true}, {"parameters", schema}})};
    form.opening = ReplyForm::Opening::answer;
    walk({.needs_call = true}, form, random);
}

}  // namespace kerf::fuzz
