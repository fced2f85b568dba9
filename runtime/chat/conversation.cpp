#include "runtime/chat/conversation.h"

#include <algorithm>
#include <map>
#include <span>

#include "ggml/base/error.h"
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

void set_reasoning(Json& message, const std::string& reasoning) {
    message.set("reasoning_content", reasoning);
    message.set("thinking", reasoning);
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

// Puts the results that follow a message into the order of its calls, where ids tell it.
void sort_results(const Json::Array& calls, Json::Array::iterator begin, Json::Array::iterator end) {
    std::map<std::string, size_t> places;
    for (const Json& call : calls) places.emplace(call["id"].dump(), &call - calls.data());
    std::multimap<size_t, Json> sorted;
    for (Json& result : std::span(begin, end)) {
        const auto found = places.find(result["tool_call_id"].dump());
        sorted.emplace(found == places.end() ? calls.size() : found->second, std::move(result));
    }
    for (auto& entry : sorted) *begin++ = std::move(entry.second);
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

std::vector<std::string> image_urls(const Json& messages) {
    std::vector<std::string> urls;
    for (const Json& message : messages.array("")) {
        if (!message["content"].is_array()) continue;
        for (const Json& part : message["content"].array(""))
            if (part["type"] == "image") urls.push_back(part["url"].is_null() ? "" : part["url"].string(""));
    }
    return urls;
}

Json without_image_urls(const Json& messages) {
    Json::Array result = messages.array("");
    for (Json& message : result) {
        if (!message["content"].is_array()) continue;
        Json::Array parts;
        for (const Json& part : message["content"].array(""))
            parts.push_back(part["type"] == "image" ? Json::Object{{"type", "image"}} : part);
        message.set("content", std::move(parts));
    }
    return result;
}

Json with_one_system_message(const Json& messages) {
    Json::Array result;
    std::vector<std::string> instructions;
    for (const Json& message : messages.array("")) {
        if (message["role"] == "system") {
            instructions.push_back(message["content"].string(""));
        } else {
            result.push_back(message);
        }
    }
    if (instructions.size() == 1 && messages.array("")[0]["role"] == "system") return messages;
    if (!instructions.empty())
        result.insert(result.begin(), Json::Object{{"role", "system"}, {"content", join(instructions, "\n\n")}});
    return result;
}

Json with_one_call_per_message(const Json& messages) {
    Json::Array given = messages.array(""), result;
    for (auto next = given.begin(); next != given.end();) {
        Json message = std::move(*next++);
        if (message["tool_calls"].is_null()) {
            result.push_back(std::move(message));
            continue;
        }
        const Json reasoning = message["thinking"], content = message["content"];
        if (reasoning.is_string() && reasoning != "" && content.is_string() && content != "") {
            set_reasoning(message, reasoning.string("") + "\n\n" + content.string(""));
            message.set("content", "");
        }
        const Json::Array calls = message["tool_calls"].array("");
        const auto results_end = std::find_if(next, given.end(), [](const Json& m) { return m["role"] != "tool"; });
        sort_results(calls, next, results_end);
        const Json* answered = nullptr;  // the id in the next result, which is looked up once
        for (const Json& call : calls) {
            message.set("tool_calls", Json::Array{call});
            result.push_back(std::exchange(message, Json::Object{{"role", "assistant"}}));
            if (next == results_end) continue;
            if (!answered) answered = &(*next)["tool_call_id"];
            if (!call["id"].is_null() && !answered->is_null() && *answered != call["id"]) continue;
            result.push_back(std::move(*next++));
            answered = nullptr;
        }
    }
    return result;
}

Json with_descriptions(const Json& tools) {
    if (tools.is_null()) return tools;
    Json::Array result;
    for (const Json& tool : tools.array("")) {
        Json function = function_of(tool);
        if (function["description"].is_null()) function.set("description", "");
        result.emplace_back(Json::Object{{"type", "function"}, {"function", std::move(function)}});
    }
    return result;
}

}  // namespace kerf
