// A schema's values, in JSON and in the notations of the model families' calls.
#pragma once

#include <functional>

#include "runtime/constraints/string_rules.h"

namespace kerf::constraints {

// Some white space, but too little for a model to get lost in.
Expression json_space(Ebnf& ebnf);

// How an object's members are written.
struct MemberSyntax {
    Expression open, empty;  // `open` is followed by a member
    Expression separator, close;
    std::function<Expression(const ObjectShape::Property&)> named;
    std::function<Expression()> other;
};

Expression object_rule(Ebnf& ebnf, const Schema& schema, const ObjectShape& shape, const MemberSyntax& syntax);

// Any key of these characters that the object does not name, and then `close`. `free_rest` is any such key's end.
Expression other_key_rule(Ebnf& ebnf, const ObjectShape& shape, const CharacterSet& characters, const Expression& close,
                          const Expression& free_rest);

// The same for a key that stands without quotes, and so has only letters, digits and a few marks.
Expression bare_key_rule(Ebnf& ebnf, const ObjectShape& shape, const Expression& close);

// Writes one schema's values in JSON or, if the strings are delimited, in Gemma's notation, which has bare keys and no
// spaces. The rules are complete once `finish` has returned. It throws, naming the place, for a node that has no value
// in this notation.
class ValueRules {
public:
    ValueRules(Ebnf& ebnf, const Schema& schema, const StringSyntax& strings)
        : ebnf_(ebnf), schema_(schema), strings_(strings), space_(is_json() ? json_space(ebnf) : kNoText) {}

    Expression of(const SchemaNode& node);
    Expression of(const Shape& shape);
    void finish();

private:
    bool is_json() const { return strings_.has_backslashes; }

    Expressions options_of(const SchemaNode& node);
    Expression spelled(const Json& value) const;
    Expression key(const std::string& words) const;
    Expression array(const ArrayShape& shape);
    Expression object(ObjectShape shape);

    Ebnf& ebnf_;
    const Schema& schema_;
    const StringSyntax& strings_;
    const Expression space_;
    std::unordered_map<const SchemaNode*, Expression> nodes_;
    std::unordered_map<const Shape*, Expression> shapes_;
    std::vector<const SchemaNode*> undefined_;
};

}  // namespace kerf::constraints
