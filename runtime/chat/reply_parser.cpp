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

std::unique_ptr<ReplyParser> make_parser(const ReplyForm& form, std::string_view prompt) {
    if (form.format == ReplyFormat::qwen) return make_qwen_parser(prompt, form.tools);
    if (form.format == ReplyFormat::harmony) return make_harmony_parser(prompt, form.tools);
    if (form.format == ReplyFormat::gemma) return make_gemma_parser(prompt, form.tools);
    if (form.format == ReplyFormat::llama) return make_llama_parser(form.tools);
    return std::make_unique<PlainParser>();
}

ReplyForm::Opening opening_of(const ReplyParser& parser, std::string_view prompt) {
    if (parser.in_reasoning()) return ReplyForm::Opening::reasoning;
    prompt = prompt.substr(0, prompt.find_last_not_of(kSpace) + 1);
    const bool is_closed =
        prompt.ends_with("</think>") || prompt.ends_with("<channel|>") || prompt.ends_with("<|message|>");
    return is_closed ? ReplyForm::Opening::answer : ReplyForm::Opening::undecided;
}

}  // namespace

std::unique_ptr<ReplyParser> ReplyParser::create(ReplyFormat format, std::string_view prompt, const Json& tools) {
    return create({.format = format, .tools = tools.is_array() ? tools.array("") : Json::Array()}, prompt);
}

std::unique_ptr<ReplyParser> ReplyParser::create(ReplyForm form, std::string_view prompt) {
    std::unique_ptr<ReplyParser> parser = make_parser(form, prompt);
    if (form.opening == ReplyForm::Opening::undecided) form.opening = opening_of(*parser, prompt);
    parser->form_ = std::move(form);
    return parser;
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
