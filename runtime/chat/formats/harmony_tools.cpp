// JSON Schema as Harmony spells it in TypeScript, oddities included: the model knows no other spelling.
#include <set>
#include <span>

#include "base/text.h"
#include "runtime/chat/formats/harmony_prompt.h"
#include "runtime/chat/openai_messages.h"

namespace kerf {
namespace {

std::span<const Json> items_of(const Json& list) { return list.is_array() ? list.array("") : std::span<const Json>(); }

std::vector<std::string> strings_in(const Json& list, std::string_view quote = "") {
    std::vector<std::string> strings;
    for (const Json& item : items_of(list))
        if (item.is_string()) strings.push_back(text("{0}{1}{0}", quote, item.string("")));
    return strings;
}

// A line, or nothing unless `words` is a string.
std::string comment(const std::string& indent, const Json& words) {
    return words.is_string() ? text("{}// {}\n", indent, words.string("")) : "";
}

// Empty if the schema has none. Null is a default like any other.
std::string default_note(const Json& schema) {
    if (!schema.is_object()) return "";
    for (const auto& [key, value] : schema.object("")) {
        if (key != "default") continue;
        if (!value.is_string()) return "default: " + value.dump();
        return text("default: {0}{1}{0}", items_of(schema["enum"]).empty() ? "\"" : "", value.string(""));
    }
    return "";
}

std::string type_of(const Json& schema, const std::string& indent);

std::string nullable_type_of(const Json& schema, const std::string& indent) {
    const std::string type = type_of(schema, indent);
    return schema["nullable"] == true && type.find("null") == type.npos ? type + " | null" : type;
}

// One line of a union, with the line end before it.
std::string alternative(const Json& schema, const std::string& indent, bool described) {
    std::vector<std::string> notes;
    if (described && schema["description"].is_string()) notes.push_back(schema["description"].string(""));
    if (std::string note = default_note(schema); !note.empty()) notes.push_back(std::move(note));
    return text("\n{} | {}{}{}", indent, nullable_type_of(schema, indent + "   "), notes.empty() ? "" : " // ",
                join(notes, " "));
}

std::string union_property(const std::string& label, const Json& schema, const std::string& indent) {
    const std::span<const Json> choices = items_of(schema["oneOf"]);
    const Json& description = schema["description"];
    const bool described_above =
        description.is_string() && (choices.empty() || choices[0]["description"] != description);
    std::string lines = described_above ? comment(indent, description) : "";
    if (const std::string note = default_note(schema); !note.empty()) lines += comment(indent, note);
    lines += indent + label;
    for (const Json& choice : choices) {
        const bool is_first = &choice == choices.data();
        lines += alternative(choice, indent, !(is_first && described_above) && choice["description"] != description);
    }
    return text("{}\n{},\n", lines, indent);
}

std::string property(const std::string& label, const Json& schema, const std::string& indent) {
    const bool is_union = schema["oneOf"].is_array();
    std::string lines = comment(indent, schema["title"]);
    if (!lines.empty()) lines += indent + "//\n";
    if (!is_union) lines += comment(indent, schema["description"]);
    if (!items_of(schema["examples"]).empty()) lines += comment(indent, "Examples:");
    for (const std::string& example : strings_in(schema["examples"], "\"")) lines += comment(indent, "- " + example);
    if (is_union) return lines + union_property(label, schema, indent);
    const std::string note = default_note(schema);
    return text("{}{}{} {},{}{}\n", lines, indent, label, nullable_type_of(schema, indent + "    "),
                note.empty() ? "" : " // ", note);
}

std::string object_type(const Json& schema, const std::string& indent) {
    const std::vector<std::string> names = strings_in(schema["required"]);
    const std::set<std::string> required(names.begin(), names.end());
    std::string type = comment(indent, schema["description"]) + "{\n";
    if (const Json& properties = schema["properties"]; properties.is_object())
        for (const auto& [name, member] : properties.object(""))
            type += property(name + (required.contains(name) ? ":" : "?:"), member, indent);
    return type + indent + "}";
}

std::string type_of(const Json& schema, const std::string& indent) {
    if (schema["oneOf"].is_array()) {
        std::string lines;
        for (const Json& choice : items_of(schema["oneOf"])) lines += alternative(choice, indent, true);
        return lines;
    }
    const Json& type = schema["type"];
    if (std::vector<std::string> names = strings_in(type); !names.empty()) {
        for (std::string& name : names)
            if (name == "integer") name = "number";
        return join(names, " | ");
    }
    if (type == "object") return object_type(schema, indent);
    if (type == "array") return schema["items"].is_null() ? "Array<any>" : type_of(schema["items"], indent) + "[]";
    if (type == "integer" || type == "number") return "number";
    if (type == "boolean") return "boolean";
    if (type != "string") return "any";
    const std::vector<std::string> values = strings_in(schema["enum"], "\"");
    return values.empty() ? "string" : join(values, " | ");
}

}  // namespace

std::string harmony_tools(const Json::Array& tools) {
    std::string section = "# Tools\n\n## functions\n\nnamespace functions {\n\n";
    for (const Json& tool : tools) {
        const Json &function = function_of(tool), &parameters = function["parameters"];
        std::vector<std::string> lines;
        if (function["description"].is_string()) lines = split(function["description"].string(""), '\n');
        if (!lines.empty() && lines.back().empty()) lines.pop_back();
        for (const std::string& line : lines)
            section += comment("", line.substr(0, line.size() - line.ends_with('\r')));
        section += text("type {} = ({}) => any;\n\n", function["name"].string(""),
                        parameters.is_null() ? "" : "_: " + type_of(parameters, ""));
    }
    return section + "} // namespace functions";
}

}  // namespace kerf
