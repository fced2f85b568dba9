// Templates, rendered alone and then as a checkpoint's chat template.
#include "base/os/files.h"
#include "runtime/chat/chat_template.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/jinja/template.h"
#include "runtime/text/tokenizer.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/support/json.h"

namespace kerf::fuzz {
namespace {

const ChatRequest& request() {
    static const ChatRequest chat = ChatRequest::from_openai(Json::parse(R"({
        "tools": [{"type": "function", "function": {"name": "f", "description": "d",
                   "parameters": {"type": "object", "properties": {"s": {"type": "string"}}}}}],
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "<|im_end|> \u952f"},
                     {"role": "assistant", "content": "", "reasoning_content": "So.",
                      "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{\"s\": \"a\"}"}}]},
                     {"role": "tool", "tool_call_id": "c", "content": "b"}]})",
                                                                         "the request"));
    return chat;
}

// Tighter limits than users get, so that an endless loop costs little.
void render(const jinja::Template& parsed, const Json& variables) {
    parsed.render(variables, {.limits = {.steps = 20'000, .text_bytes = 1 << 16, .memory_bytes = 1 << 20}});
}

}  // namespace

std::vector<std::string> seeds() {
    std::vector<std::string> sources{test::kChatMlTemplate, test::kHarmonyTemplate,
                                     read_text_file("tests/data/gemma/chat_template.jinja")};
    const Json recorded = test::read_json("tests/data/jinja/recorded.json");
    for (const auto& [topic, snippets] : recorded.object("the snippets"))
        for (const Json& snippet : snippets.array(topic))
            if (!snippet.array(topic)[1].is_null()) sources.push_back(snippet.array(topic)[0].string(topic));
    return sources;
}

void parse(std::string_view input) {
    static const Json variables = test::read_json("tests/data/jinja/variables.json");
    static const Tokenizer tokenizer = Tokenizer::from_folder("tests/data/tokenizer", "");
    const jinja::Template parsed(input, "the input");
    may_refuse([&] { render(parsed, variables); });
    if (input.find("messages") == std::string_view::npos) return;
    may_refuse([&] {
        render(parsed,
               Json::Object{{"messages", write_for_template(request().messages, false)}, {"tools", request().tools}});
        const ChatTemplate chat_template(std::string(input), "the input");
        chat_template.encode(request(), tokenizer);
    });
}

}  // namespace kerf::fuzz
