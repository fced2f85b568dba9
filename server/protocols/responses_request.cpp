// OpenAI's Responses API, stateless: each request holds the whole conversation.
#include <algorithm>

#include "base/text.h"
#include "runtime/chat/formats/tool_arguments.h"
#include "runtime/text/excerpt.h"
#include "server/protocols/constraint_fields.h"
#include "server/protocols/request.h"
#include "server/protocols/responses_writer.h"

namespace kerf::server {
namespace {

constexpr size_t kMaxNamespaceBytes = 256;  // each of its functions gets a copy
constexpr const char* kStateless = "is not supported, since the server stores nothing; send all items as input";

// Chat templates have no namespaces.
std::string flat_name(const std::string& space, const std::string& name) { return space + "__" + name; }

void read_part(const Json& part, const std::string& where, Message& message) {
    const std::string& type = part["type"].string(where + ".type");
    if (type == "input_text" || type == "output_text" || type == "text") {
        add_paragraph(message, part["text"].string(where + ".text"));
    } else if (type == "refusal") {
        add_paragraph(message, part["refusal"].string(where + ".refusal"));
    } else if (type == "input_image" && message.role != Role::system) {
        ImageFile file = ImageFile::from_url(part["image_url"].string(where + ".image_url"));
        file.low_detail = part["detail"] == "low";
        add_paragraph(message, std::move(file));
    } else {
        refuse_unsupported(where, text("is a part of type {}, which is not supported in a message of role {}",
                                       excerpt(type), role_name(message.role)));
    }
}

void read_content(const Json& content, const std::string& where, Message& message) {
    if (content.is_string()) return add_paragraph(message, content.string(""));
    if (!content.is_array()) refuse(where, "must be a string or a list of parts");
    size_t index = 0;
    for (const Json& part : content.array("")) read_part(part, text("{}[{}]", where, index++), message);
}

// Its own text, or else the summary, which is all that some clients keep.
void read_reasoning(const Json& item, const std::string& where, Message& message) {
    const char* field = item["content"].is_null() || item["content"] == Json::Array() ? "summary" : "content";
    if (item[field].is_null()) return;
    const std::string place = where + "." + field;
    for (const Json& part : item[field].array(place)) add_reasoning(message, part["text"].string(place + "'s text"));
}

Message::Call read_call(const Json& item, const std::string& where) {
    const std::string &name = read_name(item, where), &arguments = item["arguments"].string(where + ".arguments");
    const Json& space = item["namespace"];
    return {.id = item["call_id"].string(where + ".call_id"),
            .name = space.is_null() ? name : flat_name(space.string(where + ".namespace"), name),
            .arguments = arguments.empty() ? Json(Json::Object()) : read_arguments(arguments)};
}

void read_items(const Json::Array& items, Messages& messages) {
    // A reply's reasoning, text and calls are items of their own, and make one message.
    const auto reply = [&]() -> Message& {
        if (messages.empty() || messages.back().role != Role::assistant) messages.push_back({Role::assistant});
        return messages.back();
    };
    bool follows_message = false;
    size_t index = 0;
    for (const Json& item : items) {
        const std::string where = text("input[{}]", index++);
        item.object(where);
        const std::string type = item["type"].is_null() ? "message" : item["type"].string(where + ".type");
        if (type == "message") {
            const Role role = parse_role(item["role"].string(where + ".role"), where + ".role");
            if (role != Role::assistant || follows_message) messages.push_back({role});
            read_content(item["content"], where + ".content", role == Role::assistant ? reply() : messages.back());
        } else if (type == "reasoning") {
            read_reasoning(item, where, reply());
        } else if (type == "function_call") {
            reply().calls.push_back(read_call(item, where));
        } else if (type == "function_call_output") {
            messages.push_back({.role = Role::tool, .call_id = item["call_id"].string(where + ".call_id")});
            read_content(item["output"], where + ".output", messages.back());
        } else if (type == "item_reference") {
            refuse_unsupported(where, text("is a reference, which {}", kStateless));
        } else if (!is_hosted(type)) {
            refuse_unsupported(where, text("is an item of type {}, which is not supported", excerpt(type)));
        }
        follows_message = type == "message";
    }
}

Messages read_conversation(Fields& fields) {
    for (const char* stateful : {"previous_response_id", "conversation"})
        if (!fields[stateful].is_null()) refuse_unsupported(stateful, kStateless);
    Messages messages;
    if (const Json& instructions = fields["instructions"]; !instructions.is_null() && instructions != "")
        messages.push_back({Role::system, {instructions.string("instructions")}});
    if (const Json& input = fields["input"]; input.is_string()) {
        messages.push_back({Role::user, {input.string("")}});
    } else {
        read_items(input.array("input"), messages);
    }
    if (messages.empty()) refuse("input", "is empty");
    return messages;
}

Json read_function(const Json& tool, const std::string& name, const std::string& where) {
    if (const std::string& type = tool["type"].string(where + ".type"); type != "function")
        refuse_unsupported(where,
                           text("is of type {}, which is not supported; describe it as a function", excerpt(type)));
    return function_tool(name, tool, "parameters", where);
}

// What describes the namespace goes before the description of its first function.
void read_namespace(const Json& tool, const std::string& where, Json::Array& tools, NamespacedFunctions& namespaced) {
    const std::string& space = read_name(tool, where);
    if (space.size() > kMaxNamespaceBytes) refuse(where + ".name", text("is longer than {} bytes", kMaxNamespaceBytes));
    size_t index = 0;
    for (Json function : tool["tools"].array(where + ".tools")) {
        const std::string place = text("{}.tools[{}]", where, index), name = read_name(function, place);
        if (index++ == 0 && !tool["description"].is_null()) {
            const Json& own = function["description"];
            function.set("description", tool["description"].string(where + ".description") +
                                            (own.is_null() ? "" : "\n\n" + own.string(place + ".description")));
        }
        tools.push_back(read_function(function, flat_name(space, name), place));
        namespaced[flat_name(space, name)] = {.space = space, .name = name};
    }
}

Json read_functions(Fields& fields, NamespacedFunctions& namespaced, GenerationOptions& options) {
    Json::Array tools;
    if (const Json& given = fields["tools"]; !given.is_null()) {
        size_t index = 0;
        for (const Json& tool : given.array("tools")) {
            const std::string where = text("tools[{}]", index++);
            if (tool["type"] == "namespace") {
                read_namespace(tool, where, tools, namespaced);
            } else if (!leave_out_hosted(tool, fields)) {
                tools.push_back(read_function(tool, tool["type"] == "function" ? read_name(tool, where) : "", where));
            }
        }
    }
    Json choice = fields["tool_choice"];
    if (const Json space = choice["namespace"]; !space.is_null())
        choice.set("name", flat_name(space.string("tool_choice.namespace"), read_name(choice, "tool_choice")));
    read_tool_choice(choice, tools, options);
    return tools.empty() ? Json() : Json(std::move(tools));
}

// Of what may be included, all but the log-probabilities concerns hosted tools, or reasoning that is hidden.
void read_output_form(Fields& fields, GenerationOptions& options) {
    read_answer_format(fields.object("text")["format"], "text.format", options);
    if (const Json& include = fields["include"];
        !include.is_null() && std::ranges::count(include.array("include"), Json("message.output_text.logprobs")) > 0)
        refuse_unsupported("include", "cannot ask for log-probabilities here; /v1/chat/completions has them");
    fields.object("stream_options");
}

Json::Object repeated_settings(const Call& call, const GenerationOptions& options) {
    const Json& body = call.fields.body();
    Json::Object settings = {{"model", call.model.name},
                             {"store", false},
                             {"parallel_tool_calls", !options.one_call},
                             {"tool_choice", body["tool_choice"].is_null() ? "auto" : body["tool_choice"]},
                             {"tools", body["tools"].is_null() ? Json::Array() : body["tools"]}};
    for (const char* name :
         {"instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p"})
        settings.emplace_back(name, body[name]);
    return settings;
}

Work read_response_request(const Call& call) {
    Fields& fields = call.fields;
    Work work{.stream = fields.flag("stream")};
    GenerationOptions options = read_options(call, {"max_output_tokens"}, "stop");
    options.one_call = !fields.flag("parallel_tool_calls", true);
    if (const auto budget = fields.integer("thinking_token_budget", 0, INT32_MAX)) options.think_budget = *budget;
    NamespacedFunctions namespaced;
    ChatRequest chat{.messages = read_conversation(fields), .tools = read_functions(fields, namespaced, options)};
    if (const Json& effort = fields.object("reasoning")["effort"]; !effort.is_null())
        chat.set_effort(effort, "reasoning.effort");
    if (fields["truncation"] == "auto") chat.overflow = Overflow::drop;
    read_template_variables(fields, chat);
    read_output_form(fields, options);
    fields.check_unread();

    work.replies.push_back(chat_reply(call, std::move(chat), options));
    check_length(work.replies.back().prompt.tokens, "input", call.model);
    work.writer = responses_writer(repeated_settings(call, options), std::move(namespaced), work.stream);
    return work;
}

std::string early_failure(const Refusal& refusal) {
    return responses_writer({}, {}, /*streamed=*/true)->failure(refusal);
}

}  // namespace

const Protocol kResponses{"/v1/responses",      "input",      read_response_request, openai_error,
                          /*writes_text=*/true, early_failure};

}  // namespace kerf::server
