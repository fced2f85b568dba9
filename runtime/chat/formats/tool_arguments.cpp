#include "runtime/chat/formats/tool_arguments.h"

#include <cmath>
#include <span>
#include <vector>

#include "base/error.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/jinja/unicode.h"

namespace kerf {
namespace {

// A list's items, or else the value itself.
std::span<const Json> one_or_many(const Json& value) {
    if (value.is_array()) return value.array("");
    return {&value, value.is_null() ? 0U : 1U};
}

// What a reference such as "#/$defs/Unit" leads to.
const Json& resolve(const std::string& reference, const Json& root) {
    const Json* target = &root;
    for (const std::string& key : split(reference, '/'))
        if (key != "#") target = &(*target)[key];
    return *target;
}

// The schemas that one is combined from, or refers to.
std::vector<const Json*> parts_of(const Json& schema, const Json& root) {
    std::vector<const Json*> parts;
    for (const char* combination : {"anyOf", "oneOf", "allOf"})
        for (const Json& part : one_or_many(schema[combination])) parts.push_back(&part);
    if (schema["$ref"].is_string()) parts.push_back(&resolve(schema["$ref"].string(""), root));
    return parts;
}

// Takes a Python string, from its opening quote on, and gives it in JSON's spelling.
std::string take_python_string(std::string_view& rest) {
    const char quote = rest[0];
    std::string json = "\"";
    for (rest.remove_prefix(1); !rest.empty();) {
        const std::string_view unit = rest.substr(0, rest[0] == '\\' ? 2 : 1);
        rest.remove_prefix(unit.size());
        if (unit[0] == quote) return json + '"';
        json += unit == "\\'" ? "'" : unit == "\\x" ? "\\u00" : unit == "\"" ? "\\\"" : unit;
    }
    return json;
}

// Python's constants, strings, tuples and trailing commas in JSON's spelling. All else stays as it is.
std::string respell_python(std::string_view rest) {
    constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
        {"True", "true"}, {"False", "false"}, {"None", "null"}, {"(", "["}, {")", "]"}};
    std::string json;
    while (!rest.empty()) {
        if (rest[0] == '\'' || rest[0] == '"') {
            json += take_python_string(rest);
            continue;
        }
        std::pair<std::string_view, std::string_view> spelling{rest.substr(0, 1), rest.substr(0, 1)};
        for (const auto& other : kSpellings)
            if (rest.starts_with(other.first)) spelling = other;
        if (const bool closes = spelling.second == "]" || spelling.second == "}";
            closes && jinja::trim_end(json).ends_with(','))
            json.resize(json.rfind(','));
        json += spelling.second;
        rest.remove_prefix(spelling.first.size());
    }
    return json;
}

}  // namespace

void JsonScanner::pass(char byte) {
    if (in_string_) {
        in_string_ = escaped_ || byte != '"';
        escaped_ = !escaped_ && byte == '\\';
    } else if (byte == '"') {
        in_string_ = true;
    } else if (byte == '{' || byte == '[') {
        ++depth_;
    } else if ((byte == '}' || byte == ']') && depth_ > 0) {
        --depth_;
    }
}

std::string json_escaped(std::string_view raw) {
    const std::string quoted = Json(std::string(raw)).dump();
    return quoted.substr(1, quoted.size() - 2);
}

std::optional<Json> try_parse(std::string_view document) {
    JsonScanner scanner;
    for (const char byte : document) {
        if (!scanner.in_string() && (byte == 'N' || byte == 'I')) return std::nullopt;
        scanner.pass(byte);
    }
    try {
        return Json::parse(document, "");
    } catch (const Error&) {
        return std::nullopt;
    }
}

Json read_arguments(const std::string& written) {
    std::optional<Json> parsed = try_parse(written);
    if (parsed && parsed->is_object()) return *std::move(parsed);
    return Json::Object{{"unparsed", written}};
}

ParameterType::ParameterType(const Json::Array& tools, std::string_view function, std::string_view parameter) {
    for (const Json& tool : tools) {
        const Json &name = function_of(tool)["name"], &root = function_of(tool)["parameters"];
        int visits_left = 128;  // references may form a cycle
        if (name.is_string() && name.string("") == function) add_property(root, parameter, root, visits_left);
    }
}

unsigned ParameterType::type_of(const Json& value) {
    if (value.is_string()) return kString;
    if (value.is_bool()) return kBoolean;
    if (value.is_number()) return value.number("") == std::trunc(value.number("")) ? kInteger : kFraction;
    return value.is_array() ? kArray : value.is_object() ? kObject : kNull;
}

void ParameterType::add(const Json& schema, const Json& root, int& visits_left) {
    if (visits_left == 0) return;
    --visits_left;
    constexpr std::pair<const char*, unsigned> names[] = {{"string", kString},
                                                          {"null", kNull},
                                                          {"boolean", kBoolean},
                                                          {"integer", kInteger},
                                                          {"number", kInteger | kFraction},
                                                          {"array", kArray},
                                                          {"object", kObject}};
    for (const Json& type : one_or_many(schema["type"]))
        for (const auto& [name, bit] : names)
            if (type == name) allowed_ |= bit;
    for (const Json& value : one_or_many(schema["enum"])) allowed_ |= type_of(value);
    if (!schema["const"].is_null()) allowed_ |= type_of(schema["const"]);
    if (schema["nullable"] == true && allowed_) allowed_ |= kNull;
    for (const Json* part : parts_of(schema, root)) add(*part, root, visits_left);
}

void ParameterType::add_property(const Json& schema, std::string_view name, const Json& root, int& visits_left) {
    if (visits_left == 0) return;
    --visits_left;
    const Json& property = schema["properties"][name];
    declared_ = declared_ || !property.is_null();
    add(property, root, visits_left);
    for (const Json* part : parts_of(schema, root)) add_property(*part, name, root, visits_left);
}

std::string ParameterType::to_json(const std::string& written) const {
    std::string spelling(jinja::trim(written));
    std::optional<Json> value = try_parse(spelling);
    // Qwen3.5's template shows the model Python's constants. Its lists and dicts are read only where no string may be.
    const bool wants_container = allowed_ & (kArray | kObject) && !(allowed_ & kString);
    if (!value && (wants_container || spelling == "True" || spelling == "False" || spelling == "None")) {
        spelling = respell_python(spelling);
        value = try_parse(spelling);
    }
    // The spelling itself goes out, so that a number keeps all its digits. Where a string is allowed, quotes are part
    // of it; where none is, a value of the wrong type is still nearer to what was meant than its text.
    const bool fits =
        value && (allowed_ & kString ? allowed_ & ~kString & type_of(*value) : allowed_ || !value->is_string());
    return fits ? spelling : Json(written).dump();
}

}  // namespace kerf
