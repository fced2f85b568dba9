#include "runtime/constraints/scalar_shapes.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/overloaded.h"
#include "base/regex.h"
#include "base/utf8.h"

namespace kerf::constraints {
namespace {

constexpr int64_t kMaxStep = 1000;  // each remainder takes rules of its own
constexpr int kMaxStepDecimals = 8;

long double exactly(const Json& number) {
    return number.is_integer() ? static_cast<long double>(number.integer("")) : number.number("");
}

// The least number that the lower bounds allow. With a `sign` of -1 it is the negative of the most that the upper do.
long double tightest(const Subschemas& subschemas, const char* inclusive, const char* exclusive, int sign,
                     bool is_integer) {
    long double least = -INFINITY;
    const auto tighten = [&](const Json& given, bool excluded) {
        if (!given.is_number()) return;
        long double bound = sign * exactly(given);
        if (excluded)
            bound = is_integer && std::abs(bound) <= 0x1p63 ? std::floor(bound) + 1
                                                            : std::nextafter(static_cast<double>(bound), HUGE_VAL);
        least = std::max(least, is_integer ? std::ceil(bound) : bound);
    };
    for (const Json* subschema : subschemas) {
        tighten((*subschema)[inclusive], (*subschema)[exclusive] == true);  // as draft 4 has it
        tighten((*subschema)[exclusive], true);
    }
    return least;
}

NumberShape bounds_of(const Subschemas& subschemas, bool is_integer) {
    return {.low = tightest(subschemas, "minimum", "exclusiveMinimum", 1, is_integer),
            .high = -tightest(subschemas, "maximum", "exclusiveMaximum", -1, is_integer),
            .step = is_integer ? 1 : 0};
}

// Makes the shape's step a multiple of `divisor` too. False if that takes too many digits.
bool add_divisor(NumberShape& shape, double divisor) {
    for (int decimals = shape.decimals; decimals <= kMaxStepDecimals; ++decimals) {
        const double scale = std::pow(10, decimals), step = std::round(divisor * scale);
        if (step > 1e9) return false;
        if (step / scale != divisor) continue;
        const auto earlier =
            static_cast<int64_t>(static_cast<double>(shape.step) * std::pow(10, decimals - shape.decimals));
        if (earlier > 1'000'000'000) return false;
        shape.step = std::lcm(std::max<int64_t>(earlier, 1), static_cast<int64_t>(step));
        for (shape.decimals = decimals; shape.decimals > 0 && shape.step % 10 == 0; --shape.decimals) shape.step /= 10;
        return shape.step <= kMaxStep;
    }
    return false;
}

bool has_match(SchemaDocument& document, const Json* subschema, const std::string& words) {
    constexpr int64_t kSteps = 100'000;
    const std::string& expression = (*subschema)["pattern"].string("");
    RegexSearcher searcher({.steps = kSteps});
    bool found = false;
    try {
        found = searcher.find(Regex(expression, Regex::Kind::text), words).has_value();
    } catch (const Error& error) {
        document.refuse(Status::unsupported, subschema, "pattern", text("cannot be used: {}", error.what()));
    }
    document.spend(expression.size() + (kSteps - searcher.steps_left()) / 16);
    return found;
}

// Whether a literal has what all but `type`, `enum` and `const` ask for.
bool fits(SchemaDocument& document, const Json* subschema, const Json& value) {
    if (value.is_number()) {
        const NumberShape bounds = bounds_of({subschema}, false);
        const Json& divisor = (*subschema)["multipleOf"];
        const double quotient = divisor.is_null() ? 0 : value.number("") / divisor.number("");
        return exactly(value) >= bounds.low && exactly(value) <= bounds.high && quotient == std::trunc(quotient);
    }
    if (value.is_string()) {
        const std::string& words = value.string("");
        const int64_t length = std::ssize(words) - std::ranges::count_if(words, is_continuation_byte);
        return count_of({subschema}, "minLength", "maxLength").contains({length, length}) &&
               ((*subschema)["pattern"].is_null() || has_match(document, subschema, words));
    }
    if (Types::implied_by({subschema}) & Types::of(value))
        document.refuse(Status::unsupported, subschema, "",
                        "describes the parts of an object or array that enum or const gives, which is not supported");
    return true;
}

std::optional<std::span<const Json>> listed_in(const Json& subschema) {
    if (const Json* only = member_of(subschema, "const")) return std::span(only, 1);
    if (subschema["enum"].is_array()) return subschema["enum"].array("");
    return std::nullopt;
}

}  // namespace

unsigned Types::of(const Json& value) {
    if (value.is_number()) return value.number("") == std::trunc(value.number("")) ? integer : fraction;
    if (value.is_string()) return string;
    if (value.is_bool()) return boolean;
    return value.is_array() ? array : value.is_object() ? object : null;
}

unsigned Types::of(const Shape& shape) {
    const auto of_literals = [](const LiteralShape& literals) {
        unsigned types = 0;
        for (const Json& value : literals.values) types |= of(value);
        return types;
    };
    return std::visit<unsigned>(
        Overloaded{of_literals, [](const NumberShape& n) { return n.step && n.decimals == 0 ? +integer : number; },
                   [](const StringShape&) { return string; }, [](const ArrayShape&) { return array; },
                   [](const ObjectShape&) { return object; }},
        shape);
}

unsigned Types::allowed_by(const Subschemas& subschemas) {
    constexpr std::pair<const char*, unsigned> kNames[] = {
        {"null", null},     {"boolean", boolean}, {"integer", integer}, {"number", number},
        {"string", string}, {"array", array},     {"object", object}};
    unsigned types = all;
    for (const Json* subschema : subschemas) {
        if (*subschema == false || !(*subschema)["not"].is_null()) return 0;  // only `not: {}` gets here
        const Json& given = (*subschema)["type"];
        if (given.is_null()) continue;
        unsigned listed = 0;
        for (const auto& [name, bits] : kNames)
            if (given == name || (given.is_array() && std::ranges::count(given.array(""), Json(name)) > 0))
                listed |= bits;
        types &= listed;
    }
    return types;
}

unsigned Types::implied_by(const Subschemas& subschemas) {
    const auto if_any = [&](std::initializer_list<const char*> keywords, unsigned types) {
        for (const Json* subschema : subschemas)
            for (const char* keyword : keywords)
                if (!(*subschema)[keyword].is_null()) return types;
        return 0U;
    };
    return if_any({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}, number) |
           if_any({"minLength", "maxLength", "pattern", "format"}, string) |
           if_any({"items", "prefixItems", "minItems", "maxItems", "uniqueItems"}, array) |
           if_any({"properties", "required", "additionalProperties", "patternProperties", "propertyNames",
                   "minProperties", "maxProperties"},
                  object);
}

bool are_same_value(const Json& a, const Json& b) {
    if (a.is_number() && b.is_number()) return exactly(a) == exactly(b);
    if (a.is_array() && b.is_array()) return std::ranges::equal(a.array(""), b.array(""), are_same_value);
    if (!a.is_object() || !b.is_object()) return a == b;
    return a.object("").size() == b.object("").size() && std::ranges::all_of(a.object(""), [&](const auto& member) {
               const Json* other = member_of(b, member.first);
               return other && are_same_value(member.second, *other);
           });
}

Count count_of(const Subschemas& subschemas, std::string_view least, std::string_view most) {
    const auto read = [](const Json& given, int64_t otherwise) {
        if (given.is_null()) return otherwise;
        return static_cast<int64_t>(std::min<double>(given.number(""), Count::kUnbounded));
    };
    Count count;
    for (const Json* subschema : subschemas) {
        count.least = std::max(count.least, read((*subschema)[least], 0));
        count.most = std::min(count.most, read((*subschema)[most], Count::kUnbounded));
    }
    if (count.least == Count::kUnbounded) count.most = 0;  // no reply is so long
    return count;
}

LiteralShape literal_shape(SchemaDocument& document, const Subschemas& subschemas) {
    const Json* first = *std::ranges::find_if(subschemas, [](const Json* s) { return listed_in(*s).has_value(); });
    const std::span<const Json> candidates = *listed_in(*first);
    const unsigned types = Types::allowed_by(subschemas);
    LiteralShape shape;
    for (const Json& value : candidates) {
        const size_t size = 1 + value.dump().size() / 16;
        const auto is_in = [&](std::span<const Json> listed) {
            if (listed.data() == candidates.data()) return true;
            document.spend(size * listed.size() / 8);
            return std::ranges::any_of(listed, [&](const Json& other) { return are_same_value(value, other); });
        };
        const auto is_allowed = [&](const Json* subschema) {
            document.spend(size);
            const Json *only = member_of(*subschema, "const"), &listed = (*subschema)["enum"];
            return (!only || is_in({only, 1})) && (listed.is_null() || is_in(listed.array(""))) &&
                   fits(document, subschema, value);
        };
        if (value.is_number() && !std::isfinite(value.number("")))
            document.refuse(Status::invalid_argument, first, "", "lists NaN or infinity, which JSON does not have");
        if (types & Types::of(value) && std::ranges::all_of(subschemas, is_allowed)) shape.values.push_back(value);
    }
    return shape;
}

std::optional<NumberShape> number_shape(SchemaDocument& document, const Subschemas& subschemas, bool is_integer) {
    NumberShape shape = bounds_of(subschemas, is_integer);
    for (const Json* subschema : subschemas)
        if (const Json& divisor = (*subschema)["multipleOf"];
            !divisor.is_null() && !add_divisor(shape, divisor.number("")))
            document.refuse(Status::unsupported, subschema, "multipleOf",
                            text("is supported only up to {}, and with three significant digits", kMaxStep));
    return shape.low <= shape.high ? std::optional(shape) : std::nullopt;
}

Pattern read_pattern(SchemaDocument& document, const Json* subschema, std::string_view keyword,
                     const std::string& expression) {
    document.spend(8 * expression.size());
    try {
        return Pattern::parse(expression);
    } catch (const Error& error) {
        document.refuse(error.status(), subschema, keyword, error.what());
    }
}

// A format is only an annotation, so it gives way to a pattern, and to lengths that would cut it.
std::optional<StringShape> string_shape(SchemaDocument& document, const Subschemas& subschemas) {
    StringShape shape{.length = count_of(subschemas, "minLength", "maxLength")};
    if (shape.length.least > shape.length.most) return std::nullopt;
    const Json* patterned = nullptr;
    for (const Json* subschema : subschemas) {
        const Json &expression = (*subschema)["pattern"], &format = (*subschema)["format"];
        if (!expression.is_null()) {
            if (patterned && (*patterned)["pattern"] != expression)
                document.refuse(Status::unsupported, subschema, "pattern",
                                "is a second pattern for one string, which is not supported");
            patterned = subschema;
        } else if (std::optional<Pattern> usual =
                       format.is_null() ? std::nullopt : Pattern::of_format(format.string(""))) {
            document.spend(1000);
            if (shape.length.contains(usual->lengths())) shape.pattern = std::move(usual);
        }
    }
    if (!patterned) return shape;
    const Pattern pattern = read_pattern(document, patterned, "pattern", (*patterned)["pattern"].string(""));
    shape.pattern = pattern.with_lengths(shape.length);
    if (!shape.pattern)
        document.refuse(Status::unsupported, patterned, "pattern",
                        "cannot be held to minLength and maxLength; put the lengths in the pattern itself");
    return shape;
}

}  // namespace kerf::constraints
