// What several subschemas together allow of literals, numbers and strings.
#pragma once

#include "runtime/constraints/schema_document.h"

namespace kerf::constraints {

// A bit for each JSON type. Numbers have two: those that are whole, and the others.
struct Types {
    enum : unsigned { null = 1, boolean = 2, integer = 4, fraction = 8, string = 16, array = 32, object = 64 };
    static constexpr unsigned number = integer | fraction, all = 127;

    static unsigned of(const Json& value);
    static unsigned of(const Shape& shape);

    // By `type`, and none if one of them is `false`.
    static unsigned allowed_by(const Subschemas& subschemas);

    // Those to which their other keywords apply.
    static unsigned implied_by(const Subschemas& subschemas);
};

// As JSON Schema compares: 1 equals 1.0, and the order of members does not count.
bool are_same_value(const Json& a, const Json& b);

Count count_of(const Subschemas& subschemas, std::string_view least, std::string_view most);

// These are empty if no such value fits. The first is for subschemas of which one has `enum` or `const`.
LiteralShape literal_shape(SchemaDocument& document, const Subschemas& subschemas);
std::optional<NumberShape> number_shape(SchemaDocument& document, const Subschemas& subschemas, bool is_integer);
std::optional<StringShape> string_shape(SchemaDocument& document, const Subschemas& subschemas);

// Of the expression under `keyword`.
Pattern read_pattern(SchemaDocument& document, const Json* subschema, std::string_view keyword,
                     const std::string& expression);

}  // namespace kerf::constraints
