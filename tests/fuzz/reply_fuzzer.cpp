// What a model writes, in each reply format. No parser may refuse it, or read it differently when it comes in parts.
// The input is a byte that picks the format and the prompt, the reply, and after a zero byte any schema for the tool.
#include "base/utf8.h"
#include "runtime/chat/reply_parser.h"
#include "runtime/text/text_stream.h"
#include "tests/fuzz/fuzzer.h"

namespace kerf::fuzz {
namespace {

constexpr std::pair<ReplyFormat, const char*> kOpenings[] = {
    {ReplyFormat::qwen, "assistant\n"},           {ReplyFormat::qwen, "<think>\n"},
    {ReplyFormat::harmony, "<|start|>assistant"}, {ReplyFormat::gemma, "<|turn>model\n"},
    {ReplyFormat::gemma, "<|channel>thought\n"},  {ReplyFormat::llama, ""}};
constexpr const char* kSchema = R"({"$defs": {"U": {"enum": ["1"]}}, "properties": {"s": {"type": "string"},
    "i": {"type": ["integer", "null"]}, "o": {"anyOf": [{"type": "object"}, {"$ref": "#/$defs/U"}]}}})";

// Each part is `step` bytes, as far as they are whole characters.
Reply parse_in_parts(ReplyParser& parser, std::string_view written, size_t step, bool as_tokens) {
    Reply reply;
    const auto add = [&](const std::vector<ReplyEvent>& events) {
        for (const ReplyEvent& event : events) {
            KERF_ASSERT(!event.text.empty() && find_invalid_utf8(event.text) == std::string_view::npos);
            reply.add(event);
        }
    };
    TextStream characters;
    for (size_t at = 0; at < written.size(); at += step) {
        const std::string part = characters.push(written.substr(at, step));
        add(as_tokens ? parser.feed_token(part) : parser.feed(part));
    }
    add(parser.finish());
    return reply;
}

}  // namespace

std::vector<std::string> seeds() {
    const std::string json_call = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"\\n\", \"i\": [1]}}\n";
    const std::string parameters = "<parameter=s>\n x\n</parameter>\n<parameter=o>\n{}\n</parameter>\n";
    const std::string next = "<|end|><|start|>assistant<|channel|>";
    const std::string harmony_call = "commentary to=functions.f <|constrain|>json<|message|>{\"i\": 1}";
    const std::string replies[] = {
        "<think>a</think>b" + json_call + "</tool_call>",
        "a\n</think>\n\n<tool_call>\n<function=f>\n" + parameters + "</function>\n</tool_call>",
        "<|channel|>analysis<|message|>a" + next + harmony_call + next + "final<|message|>b",
        "<|channel>thought\na<channel|>b<|tool_call>call:f{s:<|\"|>x<|\"|>,o:{k:[1.5,true,null]}}<tool_call|>",
        "a<channel|>b",
        R"(<|python_tag|>{"name": "f", "parameters": {"i": 1}})"};
    std::vector<std::string> inputs;
    for (size_t i = 0; i < std::size(replies); ++i) {
        inputs.push_back(static_cast<char>(i) + replies[i]);
        inputs.push_back(inputs.back() + '\0' + kSchema);
    }
    return inputs;
}

void parse(std::string_view input) {
    if (input.empty()) return;
    const auto choice = static_cast<uint8_t>(input[0]);
    const size_t end = input.find('\0', 1);
    const std::string_view written = input.substr(0, end).substr(1);
    const Json schema = Json::parse(end == std::string_view::npos ? kSchema : input.substr(end + 1), "the schema");
    const Json function = Json::Object{{"name", "f"}, {"parameters", schema}};
    const Json tools = Json::Array{Json(Json::Object{{"type", "function"}, {"function", function}})};

    const auto read = [&](size_t step, bool as_tokens) {
        const auto& [format, prompt] = kOpenings[choice % std::size(kOpenings)];
        return parse_in_parts(*ReplyParser::create(format, prompt, tools), written, step, as_tokens);
    };
    const bool accepted = may_refuse([&] {
        const Reply whole = read(written.size(), false);
        const size_t step = 1 + choice / std::size(kOpenings);
        KERF_ASSERT(read(step, false) == whole);
        read(step, true);
        whole.message();
    });
    KERF_ASSERT(accepted);
}

}  // namespace kerf::fuzz
