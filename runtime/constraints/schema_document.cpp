#include "runtime/constraints/schema_document.h"

#include <algorithm>
#include <set>

#include "base/ascii.h"
#include "runtime/text/excerpt.h"

namespace kerf::constraints {
namespace {

constexpr size_t kMaxSteps = 2'000'000;
constexpr int kMaxDepth = 100;  // of references and combinations at one value

bool is_schema(const Json& value) { return value.is_object() || value.is_bool(); }
bool is_finite(const Json& value) { return value.is_number() && std::isfinite(value.number("")); }

bool is_type(const Json& value) {
    constexpr const char* kTypes[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    return std::ranges::any_of(kTypes, [&](const char* type) { return value == type; });
}

bool is_list_of(const Json& value, bool (*fits)(const Json&)) {
    return value.is_array() && std::ranges::all_of(value.array(""), fits);
}

struct Keywords {
    std::string_view names;
    bool (*fits)(const Json&);
    const char* expected;
};

constexpr Keywords kAssertions[] = {
    {" type ", [](const Json& v) { return is_type(v) || is_list_of(v, is_type); },
     "null, boolean, integer, number, string, array or object, or a list of those"},
    {" enum prefixItems ", [](const Json& v) { return v.is_array(); }, "a list"},
    {" anyOf oneOf allOf ", [](const Json& v) { return v.is_array() && !v.array("").empty(); }, "a list of schemas"},
    {" minimum maximum ", is_finite, "a number"},
    {" exclusiveMinimum exclusiveMaximum ", [](const Json& v) { return is_finite(v) || v.is_bool(); }, "a number"},
    {" multipleOf ", [](const Json& v) { return is_finite(v) && v.number("") > 0; }, "a number above 0"},
    {" minLength maxLength minItems maxItems minProperties maxProperties ",
     [](const Json& v) { return is_finite(v) && v.number("") >= 0 && v.number("") == std::trunc(v.number("")); },
     "a whole number from 0 up"},
    {" pattern format $ref ", [](const Json& v) { return v.is_string(); }, "a string"},
    {" items ", [](const Json& v) { return is_schema(v) || v.is_array(); }, "a schema"},
    {" additionalItems additionalProperties propertyNames not ", is_schema, "a schema"},
    {" properties patternProperties ", [](const Json& v) { return v.is_object(); }, "an object"},
    {" required ", [](const Json& v) { return is_list_of(v, [](const Json& key) { return key.is_string(); }); },
     "a list of strings"},
    {" uniqueItems ", [](const Json& v) { return v.is_bool(); }, "true or false"},
};

constexpr std::string_view kUnsupported =
    " if contains dependencies dependentRequired dependentSchemas unevaluatedItems unevaluatedProperties $dynamicRef "
    "$recursiveRef ";

bool is_among(const std::string& keyword, std::string_view names) {
    return keyword.find(' ') == std::string::npos && names.find(' ' + keyword + ' ') != names.npos;
}

std::string replaced(const std::string& words, std::string_view from, std::string_view to) {
    std::string result;
    size_t done = 0;
    for (size_t at = 0; (at = words.find(from, done)) != std::string::npos; done = at + from.size())
        result.append(words, done, at - done).append(to);
    return result.append(words, done);
}

std::string percent_decoded(std::string_view words) {
    std::string decoded;
    for (size_t at = 0; at < words.size(); ++at) {
        const std::string digits = words[at] == '%' ? ascii::lower(words.substr(at + 1, 2)) : "";
        const bool is_escape = ascii::is_hex(digits, 2);
        decoded += is_escape ? static_cast<char>(std::stoi(digits, nullptr, 16)) : words[at];
        if (is_escape) at += 2;
    }
    return decoded;
}

}  // namespace

const Json* member_of(const Json& schema, std::string_view key) {
    if (!schema.is_object()) return nullptr;
    const bool has = std::ranges::count(schema.object(""), key, &Json::Object::value_type::first) > 0;
    return has ? &schema[key] : nullptr;
}

SchemaDocument::SchemaDocument(const Json& root, const Schema& reported_as)
    : root_(root), reported_as_(reported_as), places_{{&root, "#"}} {}

const Json* SchemaDocument::part_of(const Json* whole, std::string_view key, const Json& part) {
    if (places_.contains(&part)) return &part;
    const std::string step = ascii::has_control(key) ? excerpt(key) : std::string(key);
    std::string path = place(whole) + '/' + replaced(replaced(step, "~", "~0"), "/", "~1");
    spend(1 + path.size() / 16);
    places_.emplace(&part, std::move(path));
    return &part;
}

Subschemas SchemaDocument::items_of(const Json* whole, std::string_view key) {
    Subschemas items;
    if (!(*whole)[key].is_array()) return items;
    const Json* list = part_of(whole, key);
    spend(list->array("").size());
    for (const Json& item : list->array("")) items.push_back(part_of(list, std::to_string(items.size()), item));
    return items;
}

void SchemaDocument::refuse(Status status, const Json* subschema, std::string_view keyword,
                            std::string_view problem) const {
    reported_as_.refuse(status, keyword.empty() ? place(subschema) : text("{}/{}", place(subschema), keyword), problem);
}

void SchemaDocument::spend(size_t steps) {
    if ((steps_ += steps) > kMaxSteps)
        reported_as_.refuse(Status::unsupported, "#", "is too large, or has too many combinations; simplify it");
}

// Whether it asserts anything by itself. Other members are annotations, and null counts as absent, as SDKs write it.
bool SchemaDocument::check_keywords(const Json* subschema) const {
    if (!is_schema(*subschema)) refuse(Status::invalid_argument, subschema, "", "must be an object, true or false");
    if (subschema->is_bool()) return *subschema == false;
    bool asserts = member_of(*subschema, "const") != nullptr;
    for (const auto& [keyword, value] : subschema->object("")) {
        if (value.is_null()) continue;
        if (is_among(keyword, kUnsupported) || (keyword == "not" && value != true && value != Json::Object()))
            refuse(Status::unsupported, subschema, keyword, "is not supported");
        for (const Keywords& known : kAssertions) {
            if (!is_among(keyword, known.names)) continue;
            if (!known.fits(value))
                refuse(Status::invalid_argument, subschema, keyword, text("must be {}", known.expected));
            asserts = asserts || (keyword != "$ref" && keyword != "allOf");
        }
    }
    return asserts;
}

const Json* SchemaDocument::target_of(const Json* subschema) {
    const std::string& reference = (*subschema)["$ref"].string("");
    if (reference != "#" && !reference.starts_with("#/"))
        refuse(
            Status::unsupported, subschema, "$ref",
            text("is {}; only a pointer into the same schema is supported, such as #/$defs/Name", excerpt(reference)));
    const Json* target = &root_;
    const std::string pointer = percent_decoded(reference);
    for (size_t at = 1, end = 0; at < pointer.size(); at = end) {
        end = std::min(pointer.find('/', at + 1), pointer.size());
        const std::string key = replaced(replaced(pointer.substr(at + 1, end - at - 1), "~1", "/"), "~0", "~");
        const Json* next = member_of(*target, key);
        if (target->is_object()) spend(target->object("").size() / 64);
        if (const auto index = ascii::leading_number(key); target->is_array() && index)
            if (*index < target->array("").size() && std::to_string(*index) == key) next = &target->array("")[*index];
        if (!next)
            refuse(Status::invalid_argument, subschema, "$ref", text("is {}, which is not there", excerpt(reference)));
        target = part_of(target, key, *next);
    }
    return target;
}

const SchemaDocument::Checked& SchemaDocument::checked(const Json* subschema, int depth) {
    const bool is_new = !checked_.contains(subschema);
    Checked& known = checked_[subschema];
    if (known.finished) return known;
    if (!is_new) refuse(Status::invalid_argument, subschema, "", "refers to itself with no object or array in between");
    if (depth > kMaxDepth) refuse(Status::unsupported, subschema, "", "lies behind too many references");
    known.asserts = check_keywords(subschema);
    known.implied = items_of(subschema, "allOf");
    if (!(*subschema)["$ref"].is_null()) known.implied.push_back(target_of(subschema));
    for (const Subschemas& parts : {known.implied, items_of(subschema, "anyOf"), items_of(subschema, "oneOf")})
        for (const Json* part : parts) checked(part, depth + 1);
    known.finished = true;
    return known;
}

Subschemas SchemaDocument::flattened(const Subschemas& given) {
    Subschemas found, pending(given.rbegin(), given.rend());
    std::set<const Json*> seen;
    while (!pending.empty()) {
        const Json* subschema = pending.back();
        pending.pop_back();
        spend(1 + (subschema->is_object() ? subschema->object("").size() : 0));
        if (!seen.insert(subschema).second) continue;
        const Checked& known = checked(subschema, 0);
        if (known.asserts) found.push_back(subschema);
        pending.insert(pending.end(), known.implied.rbegin(), known.implied.rend());
    }
    return found;
}

}  // namespace kerf::constraints
