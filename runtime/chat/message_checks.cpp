#include "runtime/chat/message_checks.h"

#include "base/error.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

Json with_function(Json tool_or_call, Json function) {
    if (tool_or_call["function"].is_null()) return function;
    tool_or_call.set("function", std::move(function));
    return tool_or_call;
}

void check_function(const Json& tool_or_call, const std::string& where) {
    tool_or_call.object(where);
    if (const Json& type = tool_or_call["type"]; !type.is_null() && type != "function")
        throw Error(Status::invalid_argument, "{}.type must be \"function\", but is {}", where,
                    excerpt(type.string(where + ".type")));
    if (function_of(tool_or_call)["name"].string(where + ".function.name").empty())
        throw Error(Status::invalid_argument, "{}.function.name is empty", where);
}

// OpenAI's clients and transformers put the URL in several places. It may be missing, if only tokens are wanted.
Json checked_image(const Json& part, const std::string& where) {
    if (part["image_url"]["detail"] == "low")
        throw Error(Status::invalid_argument, "{}.image_url.detail cannot be \"low\"; send a smaller image", where);
    Json::Object image = {{"type", "image"}};
    for (const Json* url : {&part["image_url"]["url"], &part["image_url"], &part["url"], &part["image"]}) {
        if (url->is_null()) continue;
        image.emplace_back("url", url->string(where + "'s URL"));
        break;
    }
    return image;
}

Json checked_content(const Json& content, const std::string& where) {
    if (!content.is_array()) return content.is_null() ? "" : content.string(where);
    Json::Array parts;
    std::string joined;
    bool has_image = false;
    for (const Json& part : content.array(where)) {
        const std::string place = text("{}[{}]", where, parts.size());
        const std::string& type = part["type"].string(place + ".type");
        if (type == "text") {
            joined += part["text"].string(place + ".text");
            parts.emplace_back(Json::Object{{"type", type}, {"text", part["text"]}});
        } else if (type == "image" || type == "image_url") {
            has_image = true;
            parts.push_back(checked_image(part, place));
        } else {
            throw Error(Status::invalid_argument, "{}.type must be \"text\" or \"image_url\", but is {}", place,
                        excerpt(type));
        }
    }
    return has_image ? Json(std::move(parts)) : Json(std::move(joined));
}

Json checked_call(const Json& call, const std::string& where) {
    check_function(call, where);
    const std::string place = where + ".function.arguments";
    Json function = function_of(call), arguments = function["arguments"];
    if (arguments.is_null() || arguments == "") arguments = Json::Object();
    if (arguments.is_string()) arguments = Json::parse(arguments.string(place), place);
    arguments.object(place);
    function.set("arguments", std::move(arguments));
    return with_function(call, std::move(function));
}

Json checked_message(const Json& given, const std::string& where) {
    Json::Object members = given.object(where);
    std::erase_if(members, [](const auto& member) {
        return member.second.is_null() || (member.first == "tool_calls" && member.second == Json::Array());
    });
    Json message = std::move(members);

    const std::string& role = given["role"].string(where + ".role");
    if (role == "developer") {
        message.set("role", "system");
    } else if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
        throw Error(Status::invalid_argument, "{}.role must be system, developer, user, assistant or tool, but is {}",
                    where, excerpt(role));
    }
    for (const char* name : {"function_call", "audio"})
        if (!given[name].is_null()) throw Error(Status::invalid_argument, "{}.{} is not supported", where, name);
    if (role != "assistant" && given["content"].is_null())
        throw Error(Status::invalid_argument, "{}.content is missing", where);
    message.set("content", checked_content(given["content"], where + ".content"));
    if (message["role"] == "system" && message["content"].is_array())
        throw Error(Status::invalid_argument, "{} is a system message, which cannot hold an image", where);

    for (const char* name : {"reasoning", "thinking", "reasoning_content"})
        if (!given[name].is_null()) set_reasoning(message, given[name].string(where + "." + name));
    if (!message["tool_calls"].is_null()) {
        Json::Array calls;
        for (const Json& call : given["tool_calls"].array(where + ".tool_calls"))
            calls.push_back(checked_call(call, text("{}.tool_calls[{}]", where, calls.size())));
        message.set("tool_calls", std::move(calls));
    }
    return message;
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

Json checked_messages(const Json& messages) {
    Json::Array checked;
    reading_request([&] {
        for (const Json& message : messages.array("messages"))
            checked.push_back(checked_message(message, text("messages[{}]", checked.size())));
    });
    if (checked.empty()) throw Error(Status::invalid_argument, "messages is empty");
    return checked;
}

Json checked_tools(const Json& tools) {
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

const Json& function_of(const Json& tool_or_call) {
    return tool_or_call["function"].is_null() ? tool_or_call : tool_or_call["function"];
}

void set_reasoning(Json& message, const std::string& reasoning) {
    message.set("reasoning_content", reasoning);
    message.set("thinking", reasoning);
}

}  // namespace kerf
