#include "runtime/constraints/qwen_parameters.h"

#include <algorithm>

#include "base/ascii.h"
#include "runtime/chat/formats/tool_arguments.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/constraints/scalar_shapes.h"
#include "runtime/constraints/vocabulary.h"
#include "runtime/text/excerpt.h"

namespace kerf::constraints {
namespace {

bool takes_any(const SchemaNode* node) {
    return node && std::ranges::any_of(node->shapes, [&](const Shape* shape) {
               const auto* array = std::get_if<ArrayShape>(shape);
               return array && array->rest == node && node->shapes.size() == 6;  // the node of the empty schema
           });
}

// Whether the shape has all values of the sample's type.
bool has_all_like(const Shape& shape, const Json& sample) {
    if (!(Types::of(shape) & Types::of(sample))) return false;
    if (const auto* number = std::get_if<NumberShape>(&shape))
        return !number->is_bounded() && (number->step == 0 || (number->step == 1 && sample.is_integer()));
    if (const auto* array = std::get_if<ArrayShape>(&shape))
        return array->prefix.empty() && array->items.contains({}) && takes_any(array->rest);
    if (const auto* object = std::get_if<ObjectShape>(&shape))
        return object->properties.empty() && object->forbidden_keys.empty() && object->members.contains({}) &&
               !object->other_keys && takes_any(object->other_values);
    return (sample.is_null() || sample.is_bool()) &&
           std::ranges::count(std::get<LiteralShape>(shape).values, sample) > 0;
}

// The first characters of text that the parser would take for a value of another type, which might not be valid.
CharacterSet misread_starts(const SchemaNode& node, const ParameterType& type) {
    constexpr std::pair<const char*, std::u32string_view> kSamples[] = {
        {"1", U"-0123456789"}, {"1.5", U"-0123456789"}, {"[]", U"["},   {"{}", U"{"},
        {"true", U"tT"},       {"false", U"fF"},        {"null", U"nN"}};
    CharacterSet starts;
    for (const auto& [spelling, first] : kSamples) {
        const Json sample = Json::parse(spelling, "");
        const auto has_all = [&](const Shape* shape) { return has_all_like(*shape, sample); };
        if (type.to_json(spelling) == spelling && std::ranges::none_of(node.shapes, has_all))
            starts = starts | CharacterSet(first);
    }
    return starts;
}

class Parameters {
public:
    Parameters(Ebnf& ebnf, const Schema& schema, ValueRules& json, const Json& tool)
        : ebnf_(ebnf), schema_(schema), json_(json), tools_{tool}, strings_(StringSyntax::qwen_parameter(ebnf)) {}

    Expression of(const ObjectShape& shape) {
        if (shape.other_keys)
            schema_.refuse(Status::unsupported, shape.other_keys->place,
                           "is not supported for this model's parameters");
        const Expression close = literal("</function>"), open = literal("<parameter=");
        const auto named = [&](const ObjectShape::Property& property) {
            const std::string& key = property.key;
            if (key.empty() || key.find_first_of("<>\\") != key.npos || ascii::has_control(key))
                schema_.refuse(Status::unsupported, property.value->place,
                               text("has the name {}, which this model's calls cannot hold", excerpt(key)));
            return sequence({open, literal(key + '>'), value(*property.value, type_of(key))});
        };
        const auto other = [&] {
            return sequence({open, bare_key_rule(ebnf_, shape, literal(">")), value(*shape.other_values, type_of(""))});
        };
        return object_rule(
            ebnf_, schema_, shape,
            {.open = kNoText, .empty = close, .separator = kNoText, .close = close, .named = named, .other = other});
    }

private:
    ParameterType type_of(std::string_view key) const {
        return {tools_, function_of(tools_[0])["name"].string(""), key};
    }

    Expression bare(const Expression& content) const { return sequence({strings_.open, content, strings_.close}); }

    // Qwen3.5's template shows the model Python's constants.
    Expression of_literals(const LiteralShape& literals, const ParameterType& type) const {
        Expressions options;
        for (const Json& value : literals.values) {
            const std::string own = value.is_string() ? value.string("") : value.dump();
            const char* python = value.is_null() ? "None" : value == true ? "True" : value == false ? "False" : nullptr;
            const bool is_writable = own.find(kMarkupByte) == own.npos && own.find("</parameter>") == own.npos &&
                                     own.find("\n<parameter=") == own.npos && own.find("</tool_call>") == own.npos;
            if (!is_writable || type.to_json(own) != value.dump()) continue;
            options.push_back(literal(own));
            if (python) options.push_back(literal(python));
        }
        return bare(ebnf_.choice(std::move(options)));
    }

    Expression of_string(const StringShape& shape, const SchemaNode& node, const ParameterType& type) const {
        const CharacterSet misread = misread_starts(node, type);
        if (misread.empty()) return string_rule(ebnf_, strings_, shape);
        if (!shape.is_free())
            schema_.refuse(Status::unsupported, node.place,
                           "restricts both a string and a value of another type, which this model's calls do not tell "
                           "apart; keep one of them");
        const CharacterSet first = strings_.plain - misread - CharacterSet(0, ' ');
        return ebnf_.choice({bare(kNoText), sequence({strings_.open, character_class(first), strings_.free_rest})});
    }

    // To the end of its line.
    Expression value(const SchemaNode& node, const ParameterType& type) {
        Expressions options;
        for (const Shape* shape : node.shapes) {
            if (const auto* literals = std::get_if<LiteralShape>(shape)) {
                options.push_back(of_literals(*literals, type));
            } else if (const auto* string = std::get_if<StringShape>(shape)) {
                options.push_back(of_string(*string, node, type));
            } else {
                options.push_back(bare(json_.of(*shape)));
            }
        }
        const Expression any = ebnf_.choice(std::move(options));
        if (any.empty())
            schema_.refuse(Status::unsupported, node.place, "allows no value that this model's calls can hold");
        return sequence({any, literal("\n")});
    }

    Ebnf& ebnf_;
    const Schema& schema_;
    ValueRules& json_;
    const Json::Array tools_;
    const StringSyntax strings_;
};

}  // namespace

Expression qwen_parameters_rule(Ebnf& ebnf, const Schema& schema, ValueRules& json, const Json& tool) {
    Parameters parameters(ebnf, schema, json, tool);
    Expressions options;
    for (const Shape* shape : schema.root().shapes)
        if (const auto* object = std::get_if<ObjectShape>(shape)) options.push_back(parameters.of(*object));
    if (options.empty()) schema.refuse(Status::unsupported, "#", "must list properties, not whole values");
    return ebnf.choice(std::move(options));
}

}  // namespace kerf::constraints
