// Jinja's filters on text and numbers.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/jinja/builtins.h"
#include "runtime/jinja/operators.h"
#include "runtime/jinja/printing.h"
#include "runtime/jinja/unicode.h"

namespace kerf::jinja {
namespace {

Value as_string(const Value& subject) { return subject.is_string() ? subject : Value(str(subject)); }
Value mark_safe(const Value& subject) { return as_string(subject).as_markup(); }

Value call_method(std::string_view name, const Value& subject, const Arguments& arguments = {}) {
    return find_string_method(name)(as_string(subject), arguments);
}

Value or_default(const Value& subject, const Arguments& arguments) {
    const auto [fallback, if_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
    return !subject.is_defined() || (if_false.truthy() && !subject.truthy()) ? fallback : subject;
}

// The filter that transformers puts in place of Jinja's own: json.dumps, without escapes for HTML.
Value tojson(const Value& subject, const Arguments& arguments) {
    const auto [ensure_ascii, indent, separators, sort_keys] =
        arguments.bind({{"ensure_ascii", false}, {"indent", nullptr}, {"separators", nullptr}, {"sort_keys", false}});
    JsonStyle style{ensure_ascii.truthy(), sort_keys.truthy(), std::nullopt, indent.is_none() ? ", " : ",", ": "};
    if (!indent.is_none()) style.indent = (indent.is_string() ? indent : find_operator("*")(" ", indent)).string();
    if (!separators.is_none()) {
        const Value pair = separators.iterate();
        if (pair.items().size() != 2) fail("tojson takes two separators");
        style.item_separator = pair.items()[0].string();
        style.key_separator = pair.items()[1].string();
    }
    return to_json(subject, style);
}

Value indent(const Value& subject, const Arguments& arguments) {
    const auto [width, first, blank] = arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
    const Value margin = width.is_string() ? width : find_operator("*")(" ", width);
    const Value lines = call_method("splitlines", subject.string() + "\n");
    TextBuilder out;
    for (const Value& line : lines.items()) {
        const bool is_first = &line == lines.items().data();
        if (!is_first) out << "\n";
        if (is_first ? first.truthy() : blank.truthy() || line.truthy()) out << margin.string();
        out << line.string();
    }
    return out.take();
}

Value replace(const Value& subject, const Arguments& arguments) {
    const auto [old_value, new_value, most] = arguments.bind({{"old"}, {"new"}, {"count", nullptr}});
    return call_method("replace", subject, {{as_string(old_value), as_string(new_value), most.is_none() ? -1 : most}});
}

// Unlike the method, it starts a word only after white space, a hyphen or an opening bracket.
Value title(const Value& subject) {
    const auto separates = [](std::string_view character) {
        return is_space(code_point(character)) || character.find_first_of("-({[<") == 0;
    };
    const std::string string = str(subject);
    TextBuilder out;
    for (std::string_view rest = string; !rest.empty();) {
        const std::string_view first = take_character(rest);
        const char* tail = rest.data();
        while (!separates(first) && !rest.empty() && !separates(peek_character(rest))) take_character(rest);
        out << to_upper(first) << to_lower({tail, rest.data()});
    }
    return out.take();
}

Value format(const Value& subject, const Arguments& arguments) {
    if (!arguments.named.empty()) refuse("named arguments to the filter 'format'");
    return format_with_percent(str(subject), Value::tuple(arguments.positional));
}

// The number that a string spells, as Python's int() or float() reads it.
template <class Number, class... Base>
std::optional<Value> read_number(const Value& subject, Base... base) {
    if (!subject.is_string()) return std::nullopt;
    std::string digits(trim(subject.string()));
    std::erase(digits, '_');
    Number number = 0;
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data() + digits.starts_with('+'), end, number, base...);
    return result.ec == std::errc() && result.ptr == end ? std::optional<Value>(number) : std::nullopt;
}

Value to_float(const Value& subject, const Arguments& arguments) {
    const Value fallback = arguments.bind({{"default", 0.0}})[0];
    subject.require_defined();
    return subject.is_number() ? subject.real() : read_number<double>(subject).value_or(fallback);
}

Value to_int(const Value& subject, const Arguments& arguments) {
    const auto [fallback, base] = arguments.bind({{"default", 0}, {"base", 10}});
    subject.require_defined();
    if (base.integer() < 2 || base.integer() > 36) refuse("a base outside 2 to 36");
    if (const std::optional<Value> whole = read_number<int64_t>(subject, static_cast<int>(base.integer())))
        return *whole;
    const Value number = read_number<double>(subject).value_or(subject);
    return number.is_number() && std::isfinite(number.real()) ? truncate(number) : fallback;
}

Value round(const Value& subject, const Arguments& arguments) {
    const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
    const int64_t places = precision.integer();
    if (places < 0 || places > 300) refuse("rounding to a precision outside 0 to 300");
    if (method == "common") {
        if (subject.is_whole()) return subject.integer();
        // Decimal digits round the exact value, as Python does; scaling it first would not.
        return read_number<double>(text("{:.{}f}", subject.real(), places)).value_or(subject);
    }
    if (method != "ceil" && method != "floor") fail("the method of rounding must be common, ceil or floor");
    const double scale = std::pow(10.0, static_cast<double>(places)), scaled = subject.real() * scale;
    return (method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale + 0.0;  // never minus zero
}

Value absolute(const Value& subject) {
    if (!subject.is_whole()) return std::fabs(subject.real());
    return subject.integer() < 0 ? negate(subject) : Value(subject.integer());
}

Value center(const Value& subject, const Arguments& arguments) {
    return call_method("center", subject, {{arguments.bind({{"width", 80}})[0]}});
}

using Subject = const Value&;
using Given = const Arguments&;

constexpr NamedBuiltin kFilters[] = {
    {"abs", without_arguments<absolute>},
    {"capitalize", [](Subject subject, Given arguments) { return call_method("capitalize", subject, arguments); }},
    {"center", center},
    {"count", without_arguments<length>},
    {"d", or_default},
    {"default", or_default},
    {"e", without_arguments<escape>},
    {"escape", without_arguments<escape>},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_int},
    {"length", without_arguments<length>},
    {"lower", [](Subject subject, Given arguments) { return call_method("lower", subject, arguments); }},
    {"replace", replace},
    {"round", round},
    {"safe", without_arguments<mark_safe>},
    {"string", without_arguments<as_string>},
    {"title", without_arguments<title>},
    {"tojson", tojson},
    {"trim", [](Subject subject, Given arguments) { return call_method("strip", subject, arguments); }},
    {"upper", [](Subject subject, Given arguments) { return call_method("upper", subject, arguments); }},
};

}  // namespace

Builtin find_filter(std::string_view name) {
    const Builtin filter = find_named(kFilters, name);
    return filter ? filter : find_sequence_filter(name);
}

Builtin require_filter(std::string_view name) {
    const Builtin filter = find_filter(name);
    if (!filter) refuse(text("the filter '{}'", name));
    return filter;
}

}  // namespace kerf::jinja
