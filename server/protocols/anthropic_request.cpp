// Anthropic's Messages API.
#include "base/text.h"
#include "runtime/text/excerpt.h"
#include "server/protocols/anthropic_writer.h"
#include "server/protocols/constraint_fields.h"
#include "server/protocols/request.h"

namespace kerf::server {
namespace {

// Content is a list of blocks, or a string that stands for one block of text.
void for_each_block(const Json& content, const std::string& where,
                    const std::function<void(const Json& block, const std::string& where)>& take) {
    if (content.is_string()) return take(Json::Object{{"type", "text"}, {"text", content}}, where);
    if (!content.is_array()) refuse(where, "must be a string or a list of blocks");
    size_t index = 0;
    for (const Json& block : content.array(where)) take(block, text("{}[{}]", where, index++));
}

ImageFile read_image(const Json& source, const std::string& where) {
    if (source["type"] != "base64") refuse_unsupported(where + ".type", "must be \"base64\": kerf fetches no images");
    return ImageFile::from_url("data:;base64," + source["data"].string(where + ".data"));
}

// A block that is neither a call, nor a result, nor reasoning.
void read_part(const Json& block, const std::string& where, Message& message) {
    const std::string& type = block["type"].string(where + ".type");
    if (type == "text") {
        const std::string& words = block["text"].string(where + ".text");
        // Claude Code's first block changes from one run to the next, which would defeat prefix reuse.
        const bool is_billing = message.role == Role::system && words.starts_with("x-anthropic-billing-header:") &&
                                words.find('\n') == std::string::npos;
        if (!is_billing) add_paragraph(message, words);
    } else if (type == "image" && message.role != Role::system) {
        add_paragraph(message, read_image(block["source"], where + ".source"));
    } else if (type == "document" && block["source"]["type"] == "text") {
        for (const char* label : {"title", "context"})
            if (!block[label].is_null()) add_paragraph(message, block[label].string(where + "." + label));
        add_paragraph(message, block["source"]["data"].string(where + ".source.data"));
    } else if (type == "tool_reference") {  // the tool is in the prompt already, since none is deferred
        add_paragraph(message, block["tool_name"].string(where + ".tool_name"));
    } else if (!is_hosted(type)) {
        refuse_unsupported(where, text("is a block of type {}, which is not supported in a message of role {}",
                                       excerpt(type), role_name(message.role)));
    }
}

Message read_parts(Role role, const Json& content, const std::string& where) {
    Message message{role};
    if (content.is_null()) return message;
    for_each_block(content, where, [&](const Json& block, const std::string& at) { read_part(block, at, message); });
    return message;
}

Message read_result(const Json& block, const std::string& where) {
    Message result = read_parts(Role::tool, block["content"], where + ".content");
    result.call_id = block["tool_use_id"].string(where + ".tool_use_id");
    // No template has a place for the flag, and the text alone may not show it.
    if (read_flag(block["is_error"], where + ".is_error")) result.parts.emplace(result.parts.begin(), "Error: ");
    return result;
}

// The last message if it has this role, since the API takes neighbours of one role as a single turn, or else a new one.
Message& turn_of(Role role, Messages& messages) {
    if (messages.empty() || messages.back().role != role) messages.push_back({role});
    return messages.back();
}

void read_block(const Json& block, const std::string& where, Role role, Messages& messages) {
    const Json& type = block["type"];
    if (role == Role::user && type == "tool_result") return messages.push_back(read_result(block, where));
    Message& message = turn_of(role, messages);
    if (role == Role::assistant && type == "thinking") {
        add_reasoning(message, block["thinking"].string(where + ".thinking"));
    } else if (role == Role::assistant && type == "tool_use") {
        message.calls.push_back({.id = block["id"].string(where + ".id"),
                                 .name = read_name(block, where),
                                 .arguments = block["input"].object(where + ".input")});
    } else if (type != "redacted_thinking") {  // which only Anthropic can read
        read_part(block, where, message);
    }
}

Messages read_conversation(Fields& fields) {
    Messages messages;
    if (Message system = read_parts(Role::system, fields["system"], "system"); !system.parts.empty())
        messages.push_back(std::move(system));
    const Json::Array& given = fields["messages"].array("messages");
    if (given.empty()) refuse("messages", "is empty");
    size_t index = 0;
    for (const Json& message : given) {
        const std::string where = text("messages[{}]", index++);
        const Json& word = message["role"];
        if (word != "user" && word != "assistant" && word != "system")
            refuse(where + ".role", "must be user, assistant or system");
        const Role role = parse_role(word.string(""), where);
        if (message["content"] == Json::Array()) turn_of(role, messages);  // a reply may be empty
        for_each_block(message["content"], where + ".content",
                       [&](const Json& block, const std::string& at) { read_block(block, at, role, messages); });
    }
    return messages;
}

Json read_functions(Fields& fields) {
    const Json& given = fields["tools"];
    if (given.is_null()) return {};
    Json::Array tools;
    size_t index = 0;
    for (const Json& tool : given.array("tools")) {
        const std::string where = text("tools[{}]", index++);
        if (leave_out_hosted(tool, fields)) continue;
        if (const Json& type = tool["type"]; !type.is_null() && type != "custom")
            refuse_unsupported(where, text("is of type {}, which only Anthropic's models know; give it an input_schema",
                                           excerpt(type.string(where + ".type"))));
        tools.push_back(function_tool(read_name(tool, where), tool, "input_schema", where));
    }
    return tools.empty() ? Json() : Json(std::move(tools));
}

void read_tool_choice(Fields& fields, ChatRequest& chat, GenerationOptions& options) {
    const Json& choice = fields.object("tool_choice");
    if (choice["type"] == "none") {
        chat.tools = nullptr;
    } else if (choice["type"] == "any" || choice["type"] == "tool") {
        demand_call(options, choice["type"] == "tool" ? read_name(choice, "tool_choice") : "");
    } else if (!choice.is_null() && choice["type"] != "auto") {
        refuse("tool_choice.type", "must be auto, any, tool or none");
    }
    options.one_call = read_flag(choice["disable_parallel_tool_use"], "tool_choice.disable_parallel_tool_use");
}

void read_thinking(const Call& call, ChatRequest& chat, GenerationOptions& options) {
    const Json &thinking = call.fields.object("thinking"), &config = call.fields.object("output_config");
    const Json& type = thinking["type"];
    if (!thinking.is_null() && type != "enabled" && type != "adaptive" && type != "disabled")
        refuse("thinking.type", "must be enabled, adaptive or disabled");
    if (const auto budget = read_integer(thinking["budget_tokens"], "thinking.budget_tokens", 0, INT32_MAX))
        options.think_budget = *budget;

    const std::optional<Conversation>& defaults = call.model.new_conversation;
    const bool has_default = defaults && !defaults->request().variables["enable_thinking"].is_null();
    if (type != "disabled" && !config["effort"].is_null()) {
        chat.set_effort(config["effort"], "output_config.effort");
    } else if (!thinking.is_null() || !has_default) {
        // A client that does not ask for thinking expects the first block to be the text.
        chat.set_thinking(thinking.is_null() || type == "disabled" ? Thinking::off : Thinking::on);
    }
}

Request read_reply(const Call& call) {
    GenerationOptions options = read_options(call, {"max_tokens"}, "stop_sequences");
    ChatRequest chat{.messages = read_conversation(call.fields), .tools = read_functions(call.fields)};
    read_tool_choice(call.fields, chat, options);
    read_thinking(call, chat, options);
    read_answer_format(call.fields.object("output_format"), "output_format", options);  // as the beta had it
    read_answer_format(call.fields["output_config"]["format"], "output_config.format", options);
    read_template_variables(call.fields, chat);
    call.fields.check_unread();
    if (const Message& last = chat.messages.back(); last.role == Role::assistant && last.calls.empty())
        chat.end = PromptEnd::inside_last_message;
    return chat_reply(call, std::move(chat), std::move(options));
}

Work read_message_request(const Call& call) {
    Work work{.stream = call.fields.flag("stream")};
    work.replies.push_back(read_reply(call));
    check_length(work.replies.back().prompt.tokens, "messages", call.model);
    work.writer = anthropic_writer(call.model.name, work.stream);
    return work;
}

Work count_tokens(const Call& call) {
    return {.body = Json::Object{{"input_tokens", read_reply(call).prompt.tokens.size()}}};
}

std::string early_failure(const Refusal& refusal) { return anthropic_writer("", /*streamed=*/true)->failure(refusal); }

}  // namespace

const Protocol kMessages{"/v1/messages",  "messages",           read_message_request,
                         anthropic_error, /*writes_text=*/true, early_failure};
const Protocol kCountTokens{"/v1/messages/count_tokens", "messages", count_tokens, anthropic_error};

}  // namespace kerf::server
