#include "runtime/chat/openai_messages.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/chat/formats/tool_arguments.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

constexpr const char* kReasoningNames[] = {"reasoning", "thinking", "reasoning_content"};  // the last given counts

// The members that are neither `known` nor null. Null if there are none.
Json other_members(const Json& object, std::initializer_list<std::string_view> known) {
    Json::Object others;
    for (const auto& member : object.object(""))
        if (!member.second.is_null() && std::ranges::count(known, member.first) == 0) others.push_back(member);
    return others.empty() ? Json() : Json(std::move(others));
}

void append_members(Json::Object& members, const Json& more) {
    if (!more.is_null()) members.insert(members.end(), more.object("").begin(), more.object("").end());
}

// Some clients number their calls.
std::string read_id(const Json& id) { return id.is_null() ? "" : id.is_string() ? id.string("") : id.dump(); }

void check_function(const Json& tool_or_call, const std::string& where) {
    tool_or_call.object(where);
    if (const Json& type = tool_or_call["type"]; !type.is_null() && type != "function")
        throw Error(Status::invalid_argument, "{}.type must be \"function\", but is {}", where,
                    excerpt(type.string(where + ".type")));
    if (function_of(tool_or_call)["name"].string(where + ".function.name").empty())
        throw Error(Status::invalid_argument, "{}.function.name is empty", where);
}

// OpenAI's clients and transformers put the URL in several places. It may be missing, if only tokens are wanted.
ImageFile read_image(const Json& part, const std::string& where) {
    for (const Json* url : {&part["image_url"]["url"], &part["image_url"], &part["url"], &part["image"]})
        if (!url->is_null()) {
            ImageFile file = ImageFile::from_url(url->string(where + "'s URL"));
            file.low_detail = part["image_url"]["detail"] == "low" || part["detail"] == "low";
            return file;
        }
    return ImageFile::from_url("");
}

Message::Part read_part(const Json& part, const std::string& where) {
    const std::string& type = part["type"].string(where + ".type");
    if (type == "text" || type == "refusal") return part[type].string(where + "." + type);
    if (type == "image" || type == "image_url") return read_image(part, where);
    throw Error(Status::invalid_argument, "{}.type must be \"text\" or \"image_url\", but is {}", where, excerpt(type));
}

std::vector<Message::Part> read_content(const Json& content, const std::string& where) {
    std::vector<Message::Part> parts;
    if (!content.is_array()) {
        parts.emplace_back(content.string(where));
        return parts;
    }
    for (const Json& part : content.array(where)) parts.push_back(read_part(part, text("{}[{}]", where, parts.size())));
    return parts;
}

// A client can only send a call back as the model wrote it, so text that is no JSON object is not an error.
Json read_past_arguments(const Json& given, const std::string& where) {
    if (given.is_null() || given == "" || given == "null") return Json::Object();
    return given.is_string() ? read_arguments(given.string(where)) : Json(given.object(where));
}

Message::Call read_call(const Json& call, const std::string& where) {
    check_function(call, where);
    const Json& function = function_of(call);
    return {.id = read_id(call["id"]),
            .name = function["name"].string(""),
            .arguments = read_past_arguments(function["arguments"], where + ".function.arguments"),
            .extra = other_members(function, {"id", "type", "name", "arguments"})};
}

Message read_message(const Json& given, const std::string& where) {
    given.object(where);
    const std::string role_place = where + ".role";
    Message message{parse_role(given["role"].string(role_place), role_place)};
    for (const char* name : {"function_call", "audio"})
        if (!given[name].is_null()) throw Error(Status::invalid_argument, "{}.{} is not supported", where, name);

    if (const Json& content = given["content"]; !content.is_null()) {
        message.parts = read_content(content, where + ".content");
    } else if (message.role != Role::assistant) {
        throw Error(Status::invalid_argument, "{}.content is missing", where);
    }
    if (message.role == Role::system && message.has_images())
        throw Error(Status::invalid_argument, "{} is a system message, which cannot hold an image", where);

    for (const char* name : kReasoningNames)
        if (!given[name].is_null()) message.reasoning = given[name].string(where + "." + name);
    if (const Json& calls = given["tool_calls"]; !calls.is_null())
        for (const Json& call : calls.array(where + ".tool_calls"))
            message.calls.push_back(read_call(call, text("{}.tool_calls[{}]", where, message.calls.size())));
    message.call_id = read_id(given["tool_call_id"]);
    message.extra = other_members(
        given, {"role", "content", "reasoning", "thinking", "reasoning_content", "tool_calls", "tool_call_id"});
    return message;
}

Json write_parts(const Message& message, Json (*write_image)(const ImageFile&)) {
    Json::Array parts;
    for (const Message::Part& part : message.parts) {
        const auto* words = std::get_if<std::string>(&part);
        parts.push_back(words ? Json::Object{{"type", "text"}, {"text", *words}}
                              : write_image(std::get<ImageFile>(part)));
    }
    return parts;
}

Json write_call(const Message::Call& call) {
    Json::Object function = {{"name", call.name}};
    function.emplace_back("arguments", call.arguments);
    append_members(function, call.extra);
    Json::Object members = {{"type", "function"}};
    members.emplace_back("function", std::move(function));
    if (!call.id.empty()) members.emplace_back("id", call.id);
    return members;
}

Json write_message(const Message& message, Json content, std::span<const char* const> reasoning_names) {
    Json::Object members = {{"role", role_name(message.role)}};
    members.emplace_back("content", std::move(content));
    if (message.reasoning)
        for (const char* name : reasoning_names) members.emplace_back(name, *message.reasoning);
    Json::Array calls;
    for (const Message::Call& call : message.calls) calls.push_back(write_call(call));
    if (!calls.empty()) members.emplace_back("tool_calls", std::move(calls));
    if (!message.call_id.empty()) members.emplace_back("tool_call_id", message.call_id);
    append_members(members, message.extra);
    return members;
}

}  // namespace

void reading_request(const std::function<void()>& read) {
    try {
        read();
    } catch (const Error& error) {
        if (error.status() != Status::bad_file) throw;
        throw Error(Status::invalid_argument, "{}", error.what());
    }
}

Messages read_messages(const Json& messages) {
    Messages result;
    reading_request([&] {
        for (const Json& message : messages.array("messages"))
            result.push_back(read_message(message, text("messages[{}]", result.size())));
    });
    return result;
}

Messages read_history(Json messages) {
    const auto document = std::make_shared<const Json>(std::move(messages));
    Messages result = read_messages(*document);
    for (size_t i = 0; i < result.size(); ++i) result[i].original = {document, &document->array("")[i]};
    return result;
}

Json read_tools(const Json& tools) {
    if (tools.is_null() || tools == Json::Array()) return {};
    reading_request([&] {
        size_t index = 0;
        for (const Json& tool : tools.array("tools")) {
            const std::string where = text("tools[{}]", index++);
            check_function(tool, where);
            const Json &description = function_of(tool)["description"], &parameters = function_of(tool)["parameters"];
            if (!description.is_null()) description.string(where + ".function.description");
            if (!parameters.is_null()) parameters.object(where + ".function.parameters");
        }
    });
    return tools;
}

Json write_history(const Messages& messages) {
    const auto write_image = [](const ImageFile& file) -> Json {
        Json image = Json::Object{{"url", file.url("an image")}};
        if (file.low_detail) image.set("detail", "low");
        return Json::Object{{"type", "image_url"}, {"image_url", std::move(image)}};
    };
    Json::Array written;
    for (const Message& message : messages) {
        if (message.original) {
            written.push_back(*message.original);
            continue;
        }
        Json content = message.has_images() ? write_parts(message, write_image) : message.text();
        written.push_back(write_message(message, std::move(content), std::span(kReasoningNames).last(1)));
    }
    return written;
}

Json write_for_template(const Messages& messages, bool always_parts) {
    const auto write_image = [](const ImageFile&) -> Json { return Json::Object{{"type", "image"}}; };
    Json::Array written;
    for (const Message& message : messages) {
        Json content = always_parts || message.has_images() ? write_parts(message, write_image) : message.text();
        written.push_back(write_message(message, std::move(content), kReasoningNames));
    }
    return written;
}

const Json& function_of(const Json& tool_or_call) {
    return tool_or_call["function"].is_null() ? tool_or_call : tool_or_call["function"];
}

}  // namespace kerf
