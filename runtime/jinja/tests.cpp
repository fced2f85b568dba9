// Jinja's tests: what may follow `is`.
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/operators.h"
#include "runtime/jinja/printing.h"

namespace kerf::jinja {
namespace {

using Kind = Value::Kind;

template <Kind... kinds>
Value is_any_of(const Value& subject, const Arguments& arguments) {
    arguments.expect_none();
    return (subject.is(kinds) || ...);
}

template <bool which>
Value is_exactly(const Value& subject) {
    return subject.is(Kind::boolean) && subject.truthy() == which;
}

template <char... spelling>
Value compares(const Value& subject, const Arguments& arguments) {
    return find_operator(std::string{spelling...})(subject, arguments.bind({{"other"}})[0]);
}

template <int remainder>
Value has_parity(const Value& subject) {
    return find_operator("%")(subject, 2) == remainder;
}

Value is_divisible(const Value& subject, const Arguments& arguments) {
    return find_operator("%")(subject, arguments.bind({{"num"}})[0]) == 0;
}

Value is_same(const Value& subject, const Arguments& arguments) {
    const Value other = arguments.bind({{"other"}})[0];
    if (!other.is_none() && !other.is(Kind::boolean)) refuse("'sameas' with anything but none, true or false");
    return subject.kind() == other.kind() && subject == other;
}

Value is_defined(const Value& subject) { return subject.is_defined(); }
Value is_escaped(const Value& subject) { return subject.is_markup(); }
Value is_lowercase(const Value& subject) { return find_string_method("islower")(str(subject), {}); }
Value is_uppercase(const Value& subject) { return find_string_method("isupper")(str(subject), {}); }

// Jinja asks Python what a value can do, and an undefined value has a length, items and a way to be called.
constexpr NamedBuiltin kTests[] = {
    {"boolean", is_any_of<Kind::boolean>},
    {"callable", is_any_of<Kind::function, Kind::undefined>},
    {"defined", without_arguments<is_defined>},
    {"divisibleby", is_divisible},
    {"escaped", without_arguments<is_escaped>},
    {"even", without_arguments<has_parity<0>>},
    {"false", without_arguments<is_exactly<false>>},
    {"float", is_any_of<Kind::real>},
    {"in", compares<'i', 'n'>},
    {"integer", is_any_of<Kind::integer>},
    {"iterable", is_any_of<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::range, Kind::view,
                           Kind::iterator, Kind::dict>},
    {"lower", without_arguments<is_lowercase>},
    {"mapping", is_any_of<Kind::dict>},
    {"none", is_any_of<Kind::none>},
    {"number", is_any_of<Kind::boolean, Kind::integer, Kind::real>},
    {"odd", without_arguments<has_parity<1>>},
    {"sameas", is_same},
    {"sequence", is_any_of<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::range, Kind::dict>},
    {"string", is_any_of<Kind::string>},
    {"true", without_arguments<is_exactly<true>>},
    {"undefined", is_any_of<Kind::undefined>},
    {"upper", without_arguments<is_uppercase>},

    {"==", compares<'=', '='>},
    {"eq", compares<'=', '='>},
    {"equalto", compares<'=', '='>},
    {"!=", compares<'!', '='>},
    {"ne", compares<'!', '='>},
    {"<", compares<'<'>},
    {"lt", compares<'<'>},
    {"lessthan", compares<'<'>},
    {"<=", compares<'<', '='>},
    {"le", compares<'<', '='>},
    {">", compares<'>'>},
    {"gt", compares<'>'>},
    {"greaterthan", compares<'>'>},
    {">=", compares<'>', '='>},
    {"ge", compares<'>', '='>},
};

}  // namespace

Builtin find_test(std::string_view name) { return find_named(kTests, name); }

Builtin require_test(std::string_view name) {
    const Builtin test = find_test(name);
    if (!test) refuse(text("the test '{}'", name));
    return test;
}

}  // namespace kerf::jinja
