// Python's operators, and Jinja's lookups.
#pragma once

#include <string_view>

#include "runtime/jinja/value.h"

namespace kerf::jinja {

using Operator = Value (*)(const Value& left, const Value& right);

// An arithmetic operator, a comparison, "~", "in" or "not in".
Operator find_operator(std::string_view spelling);

Value add(const Value& left, const Value& right);
Value negate(const Value& value);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
size_t length(const Value& value);

// A number as an int, rounded toward zero.
Value truncate(const Value& number);

// value.name and value[key]. Each falls back on the other, and then gives an undefined value.
Value get_attribute(const Value& value, const Value& name);
Value get_item(const Value& value, const Value& key);

// value[start:stop:step], where None leaves a bound out.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace kerf::jinja
