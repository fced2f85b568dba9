#include "runtime/chat/reply_parser.h"

#include "base/error.h"
#include "runtime/chat/formats/stream_parser.h"
#include "runtime/chat/formats/tool_arguments.h"

namespace kerf {
namespace {

class PlainParser : public ReplyParser {
public:
    std::vector<ReplyEvent> feed(std::string_view text) override {
        if (text.empty()) return {};
        return {{ReplyEvent::Kind::answer, std::string(text)}};
    }
    std::vector<ReplyEvent> finish() override { return {}; }
    bool in_reasoning() const override { return false; }
    std::string_view reasoning_end() const override { return ""; }
};

}  // namespace

std::unique_ptr<ReplyParser> ReplyParser::create(ReplyFormat format, std::string_view prompt, const Json& tools) {
    const Json::Array none, &list = tools.is_array() ? tools.array("") : none;
    if (format == ReplyFormat::qwen) return make_qwen_parser(prompt, list);
    if (format == ReplyFormat::harmony) return make_harmony_parser(prompt, list);
    if (format == ReplyFormat::gemma) return make_gemma_parser(prompt, list);
    if (format == ReplyFormat::llama) return make_llama_parser(list);
    return std::make_unique<PlainParser>();
}

void Reply::add(const ReplyEvent& event) {
    switch (event.kind) {
        case ReplyEvent::Kind::reasoning: reasoning += event.text; break;
        case ReplyEvent::Kind::answer: answer += event.text; break;
        case ReplyEvent::Kind::tool_call: tool_calls.push_back({event.text, ""}); break;
        case ReplyEvent::Kind::tool_arguments:
            KERF_ASSERT(!tool_calls.empty());
            tool_calls.back().arguments += event.text;
    }
}

Json Reply::ToolCall::arguments_object() const { return read_arguments(arguments); }

Message Reply::message() const {
    Message result{Role::assistant, {answer}};
    if (!reasoning.empty()) result.reasoning = reasoning;
    for (const ToolCall& call : tool_calls)
        result.calls.push_back({.name = call.name, .arguments = call.arguments_object()});
    return result;
}

}  // namespace kerf
