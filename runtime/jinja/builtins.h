// The filters, tests and methods that templates may use. Each lookup gives null, or nothing, for an unknown name.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "runtime/jinja/value.h"

namespace kerf::jinja {

// A filter, test or method, applied to `subject`.
using Builtin = Value (*)(const Value& subject, const Arguments& arguments);
using NamedBuiltin = std::pair<std::string_view, Builtin>;

template <class Function, size_t N>
Function find_named(const std::pair<std::string_view, Function> (&table)[N], std::string_view name) {
    for (const auto& [key, function] : table)
        if (key == name) return function;
    return nullptr;
}

// Makes a builtin of a function that takes the subject alone.
template <auto function>
Value without_arguments(const Value& subject, const Arguments& arguments) {
    arguments.expect_none();
    return function(subject);
}

Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);  // those of the filters that go through their subject's items
Builtin find_test(std::string_view name);
Builtin find_string_method(std::string_view name);

// These two refuse an unknown name.
Builtin require_filter(std::string_view name);
Builtin require_test(std::string_view name);

// The method bound to `subject`; an undefined value if it is one that would change the subject.
std::optional<Value> find_method(const Value& subject, std::string_view name);

// A dict's (key, value) tuples.
Value::Items member_pairs(const Value& dict);

}  // namespace kerf::jinja
