#include "runtime/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "runtime/jinja/builtins.h"
#include "runtime/jinja/printing.h"
#include "runtime/jinja/unicode.h"

namespace kerf::jinja {
namespace {

using Kind = Value::Kind;

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }
bool is_indexable(const Value& value) { return value.is_string() || is_list_or_tuple(value) || value.is(Kind::range); }

void check_fits(bool overflowed) {
    if (overflowed) refuse("integers beyond 64 bits");
}

// Fails unless both are numbers, and says whether both are whole.
bool both_whole(const Value& left, const char* spelling, const Value& right) {
    left.require_defined();
    right.require_defined();
    if (!left.is_number() || !right.is_number())
        fail("cannot compute {} {} {}", left.type_name(), spelling, right.type_name());
    return left.is_whole() && right.is_whole();
}

Value subtract(const Value& left, const Value& right) {
    if (!both_whole(left, "-", right)) return left.real() - right.real();
    int64_t difference = 0;
    check_fits(__builtin_sub_overflow(left.integer(), right.integer(), &difference));
    return difference;
}

Value multiply(const Value& left, const Value& right) {
    if (left.is_whole() && is_indexable(right)) return multiply(right, left);
    if (left.is_string() && right.is_whole()) {
        TextBuilder out;
        out.repeat(left.string(), right.integer());
        return out.take();
    }
    if (is_list_or_tuple(left) && right.is_whole()) {
        ListBuilder out;
        for (int64_t times = left.truthy() ? right.integer() : 0; times > 0; --times)
            for (const Value& item : left.items()) out.add(item);
        return out.take(left.kind());
    }
    if (!both_whole(left, "*", right)) return left.real() * right.real();
    int64_t product = 0;
    check_fits(__builtin_mul_overflow(left.integer(), right.integer(), &product));
    return product;
}

Value divide(const Value& left, const Value& right) {
    both_whole(left, "/", right);
    if (!right.truthy()) fail("division by zero");
    return left.real() / right.real();
}

// The quotient rounded down, and the remainder, which has the divisor's sign.
std::pair<Value, Value> divide_with_remainder(const Value& left, const char* spelling, const Value& right) {
    const bool whole = both_whole(left, spelling, right);
    if (!right.truthy()) fail("division by zero");
    if (whole) {
        const int64_t a = left.integer(), b = right.integer();
        if (b == -1) return {negate(left), 0};
        const bool adjust = a % b != 0 && (a < 0) != (b < 0);
        return {a / b - adjust, a % b + (adjust ? b : 0)};
    }
    const double a = left.real(), b = right.real();
    double remainder = std::fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
    return {std::copysign(std::round((a - remainder) / b), a / b), std::copysign(remainder, b)};
}

Value modulo(const Value& left, const Value& right) {
    if (left.is_string()) return format_with_percent(left.string(), right);
    return divide_with_remainder(left, "%", right).second;
}

Value power(const Value& left, const Value& right) {
    if (!both_whole(left, "**", right) || right.integer() < 0) {
        const double result = std::pow(left.real(), right.real());
        if (!std::isfinite(result)) fail("{} ** {} has no finite result", left.real(), right.real());
        return result;
    }
    Value result = 1, base = left;
    for (int64_t exponent = right.integer(); exponent > 0; exponent /= 2) {
        if (exponent % 2) result = multiply(result, base);
        if (exponent > 1) base = multiply(base, base);
    }
    return result;
}

Value missing(const Value& value, const Value& key) {
    const std::string name = key.is_string() || key.is_number() ? repr(key) : key.type_name();
    return Value::undefined(text("the {} has no {}", value.type_name(), name));
}

std::optional<Value> own_attribute(const Value& value, const Value& name) {
    if (!name.is_string()) return std::nullopt;
    return value.is(Kind::object) ? value.object()->attribute(name.string()) : find_method(value, name.string());
}

std::optional<Value> own_item(const Value& value, const Value& key) {
    if (value.is(Kind::dict)) {
        const Value* found = value.find(key);
        return found ? std::optional(*found) : std::nullopt;
    }
    if (!is_indexable(value) || !key.is_whole()) return std::nullopt;
    const auto count = static_cast<int64_t>(length(value));
    const int64_t index = key.integer() < 0 ? key.integer() + count : key.integer();
    if (index < 0 || index >= count) return std::nullopt;
    if (!value.is_string()) return value.items()[index];
    const std::string_view string = value.string();
    return peek_character(string.substr(character_offset(string, index)));
}

}  // namespace

Operator find_operator(std::string_view spelling) {
    using Operand = const Value&;
    static constexpr std::pair<std::string_view, Operator> operators[] = {
        {"+", add},
        {"-", subtract},
        {"*", multiply},
        {"/", divide},
        {"//", [](Operand a, Operand b) { return divide_with_remainder(a, "//", b).first; }},
        {"%", modulo},
        {"**", power},
        {"~", [](Operand a, Operand b) { return Value(str(a) + str(b)); }},
        {"==", [](Operand a, Operand b) { return Value(a == b); }},
        {"!=", [](Operand a, Operand b) { return Value(a != b); }},
        {"<", [](Operand a, Operand b) { return Value(less(a, b)); }},
        {">", [](Operand a, Operand b) { return Value(less(b, a)); }},
        {"<=", [](Operand a, Operand b) { return Value(less(a, b) || a == b); }},
        {">=", [](Operand a, Operand b) { return Value(less(b, a) || a == b); }},
        {"in", [](Operand a, Operand b) { return Value(contains(b, a)); }},
        {"not in", [](Operand a, Operand b) { return Value(!contains(b, a)); }},
    };
    return find_named(operators, spelling);
}

Value add(const Value& left, const Value& right) {
    if (left.is_string() && right.is_string()) {
        if (!left.is_markup() && !right.is_markup()) return left.string() + right.string();
        return Value(escape(left).string() + escape(right).string()).as_markup();
    }
    if (is_list_or_tuple(left) && left.kind() == right.kind()) {
        ListBuilder out;
        for (const Value* side : {&left, &right})
            for (const Value& item : side->items()) out.add(item);
        return out.take(left.kind());
    }
    if (!both_whole(left, "+", right)) return left.real() + right.real();
    int64_t sum = 0;
    check_fits(__builtin_add_overflow(left.integer(), right.integer(), &sum));
    return sum;
}

Value negate(const Value& value) { return value.is_whole() ? subtract(0, value) : Value(-value.real()); }

bool less(const Value& left, const Value& right) {
    Budget::spend(1);
    // UTF-8 sorts by bytes as its characters do by code points.
    if (left.is_string() && right.is_string()) return left.string() < right.string();
    if (is_list_or_tuple(left) && left.kind() == right.kind()) {
        const auto [a, b] = std::ranges::mismatch(left.items(), right.items());
        return b != right.items().end() && (a == left.items().end() || less(*a, *b));
    }
    if (both_whole(left, "<", right)) return left.integer() < right.integer();
    // Sorting needs a true order, or it may run out of bounds.
    if (std::isnan(left.real()) || std::isnan(right.real())) refuse("ordering NaN");
    return left.real() < right.real();
}

bool contains(const Value& container, const Value& item) {
    if (container.is_string()) return find_text(container.string(), item.string()) != std::string_view::npos;
    if (container.is(Kind::dict)) return container.find(item) != nullptr;
    const Value elements = container.iterate();
    return std::ranges::find(elements.items(), item) != elements.items().end();
}

size_t length(const Value& value) {
    if (value.is_string()) return count_characters(value.string());
    if (value.is(Kind::dict)) return value.members().size();
    if (value.has_items() && !value.is(Kind::iterator)) return value.items().size();
    if (value.is_defined()) fail("{} has no length", value.type_name());
    return 0;
}

Value truncate(const Value& number) {
    if (number.is_whole()) return number.integer();
    check_fits(!(std::fabs(number.real()) < 0x1p63));
    return static_cast<int64_t>(number.real());
}

Value get_attribute(const Value& value, const Value& name) {
    value.require_defined();
    std::optional<Value> found = own_attribute(value, name);
    if (!found) found = own_item(value, name);
    return found ? *found : missing(value, name);
}

Value get_item(const Value& value, const Value& key) {
    value.require_defined();
    std::optional<Value> found = own_item(value, key);
    return found ? *found : get_attribute(value, key);
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
    value.require_defined();
    if (!is_indexable(value)) fail("{} cannot be sliced", value.type_name());
    const auto count = static_cast<int64_t>(length(value));
    const int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -count - 1, count + 1);
    if (stride == 0) fail("a slice's step cannot be zero");
    const int64_t lowest = stride > 0 ? 0 : -1, highest = stride > 0 ? count : count - 1;
    const auto resolve = [&](const Value& bound, int64_t fallback) {
        if (bound.is_none()) return fallback;
        return std::clamp(bound.integer() < 0 ? bound.integer() + count : bound.integer(), lowest, highest);
    };
    const int64_t first = resolve(start, stride > 0 ? lowest : highest);
    const int64_t end = resolve(stop, stride > 0 ? highest : lowest);

    if (value.is_string() && stride == 1) {
        std::string_view part = value.string();
        part = part.substr(0, character_offset(part, end));
        return part.substr(character_offset(part, first));
    }
    const Value elements = value.iterate();
    ListBuilder picked;
    TextBuilder joined;
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) {
        if (value.is_string()) {
            joined << elements.items()[i].string();
        } else {
            picked.add(elements.items()[i]);
        }
    }
    return value.is_string() ? Value(joined.take()) : picked.take(value.kind());
}

}  // namespace kerf::jinja
