#include "server/protocols/constraint_fields.h"

#include <set>

#include "base/ascii.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/engine/constraining.h"
#include "runtime/text/excerpt.h"
#include "server/protocols/request.h"

namespace kerf::server {
namespace {

void blaming(const std::string& field, const std::function<void()>& step) {
    try {
        step();
    } catch (const Error& error) {
        if (error.status() == Status::invalid_argument) throw Refusal(400, error.what(), field);
        if (error.status() == Status::unsupported) throw Refusal(400, error.what(), field, "unsupported_parameter");
        throw;
    }
}

Constraint current(const GenerationOptions& options) { return options.constraint ? *options.constraint : Constraint(); }

Constraint constraint_for(const Json& format, const std::string& field) {
    if (format["type"] == "text") return {};
    if (format["type"] != "json_schema" && format["type"] != "json_object")
        refuse(field + ".type", "must be text, json_object or json_schema");
    const bool is_nested = !format["json_schema"].is_null();
    const std::string place = field + (is_nested ? ".json_schema.schema" : ".schema");
    const Json& schema = is_nested ? format["json_schema"]["schema"] : format["schema"];
    if (schema.is_null() && format["type"] == "json_schema") refuse(place, "is missing");
    // llama.cpp takes a schema with json_object too.
    return schema.is_null() ? Constraint::of_any_object(field) : Constraint::of_schema(schema, place);
}

void keep_allowed(Json::Array& tools, const Json::Array& allowed) {
    std::set<std::string> names;
    for (const Json& tool : allowed) names.insert(function_of(tool)["name"].dump());
    std::erase_if(tools, [&](const Json& tool) { return !names.contains(function_of(tool)["name"].dump()); });
}

}  // namespace

std::vector<TokenBias> read_logit_bias(const Json& given, int vocabulary) {
    std::vector<TokenBias> biases;
    if (given.is_null()) return biases;
    for (const auto& [key, bias] : given.object("logit_bias")) {
        const std::optional<uint64_t> id = ascii::leading_number(key);
        if (!id || *id > INT32_MAX || std::to_string(*id) != key || !bias.is_number())
            refuse("logit_bias",
                   text("must map token ids to numbers, but has {}: {}", excerpt(key), excerpt(bias.dump())));
        biases.push_back({.id = static_cast<int>(*id), .bias = static_cast<float>(bias.number(""))});
    }
    blaming("logit_bias", [&] { check_biases(biases, vocabulary); });
    return biases;
}

void read_answer_format(const Json& format, const std::string& field, GenerationOptions& options) {
    if (format.is_null()) return;
    blaming(field, [&] {
        Constraint constraint = constraint_for(format, field);
        constraint.needs_call = current(options).needs_call;
        constraint.function = current(options).function;
        options.constraint = std::make_shared<Constraint>(std::move(constraint));
    });
}

void read_tool_choice(const Json& choice, Json::Array& tools, GenerationOptions& options) {
    Json mode = choice;
    if (choice["type"] == "allowed_tools") {
        const Json& allowed = choice["allowed_tools"].is_null() ? choice : choice["allowed_tools"];
        keep_allowed(tools, allowed["tools"].array("tool_choice's tools"));
        mode = allowed["mode"];
    }
    if (mode == "none") {
        tools.clear();
    } else if (mode == "required") {
        demand_call(options);
    } else if (mode["type"] == "function") {
        demand_call(options, read_name(function_of(choice), "tool_choice"));
    } else if (!mode.is_null() && mode != "auto") {
        refuse_unsupported("tool_choice", "must be \"auto\", \"none\", \"required\", a function, or allowed_tools");
    }
}

void demand_call(GenerationOptions& options, const std::string& function) {
    Constraint constraint = current(options);
    constraint.needs_call = true;
    constraint.function = function;
    options.constraint = std::make_shared<Constraint>(std::move(constraint));
}

void compile_constraint(Request& reply, const Language& language, const std::function<void()>& check) {
    const Constraint constraint = current(reply.options);
    const bool has_tools = constraint.needs_call || !reply.parser->form().tools.empty();
    blaming(has_tools ? "tools" : constraint.name, [&] { constrain(reply, language, check); });
}

}  // namespace kerf::server
