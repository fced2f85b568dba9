// A request's body, through the reader of every protocol, the template and the tokenizer, and then through its writer.
#include "server/protocols/protocol.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/runtime/conversation/chat_model.h"
#include "tests/runtime/embedding_model.h"

namespace kerf::fuzz {
namespace {

using namespace server;

constexpr int kMostReplies = 4;

struct ServedChat {
    test::ChatModel files{"qwen3_5_vision", std::string(test::kChatMlTemplate) + "{# <function= #}"};
    std::unique_ptr<LoadedModel> loaded = LoadedModel::open(
        files.path(), {.plan = {.devices = "cpu", .context = 2048, .threads = 1, .image_tokens = 4}}, {});
    ServedModel model{.name = "model",
                      .loaded = loaded.get(),
                      .language = loaded->language(),
                      .new_conversation = Conversation(loaded->language().chat_template()),
                      .default_options = [] { return GenerationOptions(); }};
};

struct ServedEmbedder {
    test::EmbeddingModel files;
    std::unique_ptr<LoadedModel> loaded = LoadedModel::open(
        files.path(), {.plan = {.devices = "cpu", .context = 64, .threads = 1}, .use = ModelUse::embeddings}, {});
    ServedModel model{.name = "model", .loaded = loaded.get(), .language = loaded->language()};
};

// Whatever the request was, the response is JSON.
void write_reply(const Work& work) {
    using Kind = ReplyEvent::Kind;
    if (work.compute_body) work.compute_body([] {});
    if (!work.writer) return;
    const Progress progress{.events = {{Kind::reasoning, "a"},
                                       {Kind::answer, "b"},
                                       {Kind::tool_call, "n__f"},
                                       {Kind::tool_arguments, "{}"}},
                            .finish = Finish::tool_calls};
    if (work.stream) work.writer->opening();
    for (size_t reply = 0; reply < work.replies.size(); ++reply) work.writer->add(reply, progress);
    if (!work.stream) KERF_ASSERT(may_refuse([&] { Json::parse(work.writer->whole().dump(), "the response"); }));
}

// False if it is refused as the client's fault.
bool is_read(const Protocol& protocol, std::string_view body) {
    static const ServedChat chat;
    static const ServedEmbedder embedder;
    const ServedModel& model = &protocol == &kEmbeddings ? embedder.model : chat.model;
    try {
        const Work work =
            read_work(protocol, std::string(body), model, /*client=*/0, kMostReplies, [](const std::string&) {});
        KERF_ASSERT(work.replies.size() <= kMostReplies);
        write_reply(work);
        return true;
    } catch (const std::exception& error) {
        const Refusal refusal = Refusal::from(error);
        if (refusal.status >= 500) throw Error(Status::internal, "{}: {}", protocol.path, refusal.message);
        KERF_ASSERT(may_refuse([&] { Json::parse(protocol.error_body(refusal).dump(), "the error"); }));
        return false;
    }
}

}  // namespace

std::vector<std::string> seeds() {
    const std::string url = test::image_named("palette.png").url("the image");
    const std::string schema = R"({"type": "object", "properties": {"a": {"enum": [1, "b"]}}, "required": ["a"]})";
    return {
        R"({"model": "m", "n": 2, "seed": 1, "temperature": 0.5, "stop": ["x"], "logprobs": true, "top_logprobs": 2,
            "stream": true, "stream_options": {"include_usage": true}, "cache_salt": "s", "reasoning_effort": "low",
            "tools": [{"type": "function", "function": {"name": "f", "parameters": )" +
            schema + R"(}}, {"type": "web_search"}], "tool_choice": "auto", "parallel_tool_calls": false,
            "messages": [{"role": "developer", "content": "\ud83d"},
              {"role": "user", "content": [{"type": "text", "text": "a"},
                {"type": "image_url", "image_url": {"detail": "low", "url": ")" +
            url + R"("}}]},
              {"role": "assistant", "reasoning_content": "b",
               "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{\"a\": 1}"}}]},
              {"role": "tool", "tool_call_id": "c", "content": "d"}]})",
        R"({"prompt": ["a", [1, 2]], "echo": true, "logprobs": 1, "max_tokens": 0, "repeat_penalty": 1.1})",
        R"({"instructions": "a", "max_output_tokens": 9, "reasoning": {"effort": "high"}, "include": [],
            "text": {"format": {"type": "text"}}, "metadata": {"a": "b"},
            "tools": [{"type": "namespace", "name": "n", "description": "b",
                       "tools": [{"type": "function", "name": "f", "parameters": )" +
            schema + R"(}]}],
            "input": [{"role": "user", "content": [{"type": "input_image", "image_url": ")" +
            url + R"("}]},
              {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "c"}]},
              {"type": "function_call", "call_id": "d", "namespace": "n", "name": "f", "arguments": "{"},
              {"type": "function_call_output", "call_id": "d", "output": "e"}]})",
        R"({"system": [{"type": "text", "text": "a"}], "max_tokens": 9, "stop_sequences": ["x"], "stream": true,
            "thinking": {"type": "enabled", "budget_tokens": 4}, "output_config": {"effort": "low"},
            "tools": [{"name": "f", "input_schema": )" +
            schema + R"(}], "tool_choice": {"type": "auto", "disable_parallel_tool_use": true},
            "messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": ")" +
            url.substr(url.find(',') + 1) + R"("}}]},
              {"role": "assistant", "content": [{"type": "thinking", "thinking": "b"},
                                                {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}]},
              {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "is_error": true, "content": "d"}]}]})",
        R"({"prompt": "a <|im_end|>", "add_special_tokens": false, "return_token_strs": true})",
        R"({"input": ["a", [1, 2]], "dimensions": 4, "prompt_name": "query", "encoding_format": "base64"})",
        R"({"tokens": [1, 200, 3]})"};
}

void parse(std::string_view input) {
    bool is_accepted = false;
    for (const Protocol* protocol : kProtocols) is_accepted |= is_read(*protocol, input);
    if (!is_accepted) throw Error(Status::invalid_argument, "no protocol takes this body");
}

}  // namespace kerf::fuzz
