// A server whose model reasons, says a word and calls a tool, and whose template can tell what it was given.
#pragma once

#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"

namespace kerf::test {

class AgentServer : public ::testing::Test {
protected:
    AgentServer() {
        model_.folder.write(
            "chat_template.jinja",
            "{% if show %}{{ raise_exception('@' ~ ({'messages': messages, 'tools': tools, 'thinking': enable_thinking "
            "| default(none), 'effort': reasoning_effort | default(none)}[show] | tojson) ~ '@') }}{% endif %}"
            "{% if tools %}Use <tool_call> for {{ tools | tojson }}{% endif %}"
            "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.reasoning_content }}{{ m.content }}"
            "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
            "<|im_start|>assistant:{% if enable_thinking is false %}<think></think>{% endif %}");
        server_ = std::make_unique<Server>(model_.path(), Arguments{"--ctx", "1024"});
    }

    // Of a request that has the members of `base`, and over them those of `fields`.
    static Json merged(std::string_view base, std::string_view fields) {
        Json body = Json::parse(base, "the base");
        const Json more = Json::parse(fields, "the fields");
        for (const auto& [name, value] : more.object("the fields")) body.set(name, value);
        return body;
    }

    // What the template gets for this request as `messages`, `tools`, `thinking` or `effort`.
    std::string shown(const char* path, Json body, const char* what) const {
        body.set("chat_template_kwargs", Json::Object{{"show", what}});
        const std::string message = server_->post(path, body).json()["error"]["message"].string("the message");
        const std::vector<std::string> pieces = split(message, '@');
        return pieces.size() == 3 ? Json::parse(pieces[1], message).dump() : message;
    }

    ScriptedModel model_{{"<think>", "one", " two", "</think>", "Let me", " look.",
                          "<tool_call>\n<function=sky__weather>\n<parameter=city>\n", "Par", "is",
                          "\n</parameter>\n</function>\n</tool_call>", "<|im_end|>"}};
    std::unique_ptr<Server> server_;
};

}  // namespace kerf::test
