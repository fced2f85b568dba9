#include "server/protocols/anthropic_writer.h"

#include "base/text.h"
#include "runtime/chat/formats/tool_arguments.h"

namespace kerf::server {
namespace {

using Kind = ReplyEvent::Kind;

const char* error_type(int status) {
    switch (status) {
        case 401: return "authentication_error";
        case 403: return "permission_error";
        case 404: return "not_found_error";
        case 413: return "request_too_large";
        case 429: return "rate_limit_error";
        default: return status >= 500 ? "api_error" : "invalid_request_error";
    }
}

class AnthropicWriter final : public BlockWriter {
public:
    AnthropicWriter(std::string model, bool streamed) : BlockWriter(streamed), model_(std::move(model)) {}

    // `message_start` waits for the first progress, which tells how much of the prompt was cached.
    std::string opening() override { return ""; }
    std::string keep_alive() override { return typed_event("ping", {}); }

    std::string failure(const Refusal& refusal) override {
        return typed_event("error", {{"error", anthropic_error(refusal)["error"]}});
    }

    Json whole() const override {
        Json::Array content;
        for (size_t index = 0; index < blocks().size(); ++index) content.push_back(block(index));
        return Json::Object{{"id", "msg_" + id_},
                            {"type", "message"},
                            {"role", "assistant"},
                            {"model", model_},
                            {"content", std::move(content)},
                            {"stop_reason", stop_reason()},
                            {"stop_sequence", stop_sequence()},
                            {"usage", usage()}};
    }

private:
    std::string reply_began() override { return typed_event("message_start", {{"message", whole()}}); }

    std::string block_began() override {
        return typed_event("content_block_start", {{"index", last()}, {"content_block", block(last())}});
    }

    std::string block_grew(const std::string& more) override {
        const Kind kind = blocks().back().kind;
        if (kind == Kind::tool_call) return "";
        return kind == Kind::answer ? delta("text_delta", "text", more) : delta("thinking_delta", "thinking", more);
    }

    // Clients fail on arguments that are no JSON object, and only at a call's end is it known that they are one.
    std::string block_ended() override {
        const bool is_call = blocks().back().kind == Kind::tool_call;
        return (is_call ? delta("input_json_delta", "partial_json", block(last())["input"].dump()) : "") +
               typed_event("content_block_stop", {{"index", last()}});
    }

    std::string reply_ended() override {
        const Json ending = Json::Object{{"stop_reason", stop_reason()}, {"stop_sequence", stop_sequence()}};
        return typed_event("message_delta", {{"delta", ending}, {"usage", usage()}}) + typed_event("message_stop", {});
    }

    size_t last() const { return blocks().size() - 1; }

    std::string delta(const char* type, const char* field, const std::string& more) const {
        return typed_event("content_block_delta",
                           {{"index", last()}, {"delta", Json::Object{{"type", type}, {field, more}}}});
    }

    Json block(size_t index) const {
        const Block& block = blocks()[index];
        if (block.kind == Kind::answer) return Json::Object{{"type", "text"}, {"text", block.text}};
        if (block.kind == Kind::reasoning)
            return Json::Object{{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
        return Json::Object{{"type", "tool_use"},
                            {"id", text("toolu_{}_{}", id_, index)},
                            {"name", block.name},
                            {"input", block.text.empty() ? Json(Json::Object()) : read_arguments(block.text)}};
    }

    Json stop_reason() const {
        switch (latest().finish) {
            case Finish::not_yet: return nullptr;
            case Finish::stop: return latest().stop_string.empty() ? "end_turn" : "stop_sequence";
            case Finish::tool_calls: return "tool_use";
            case Finish::context: return "model_context_window_exceeded";
            default: return "max_tokens";
        }
    }

    Json stop_sequence() const { return latest().stop_string.empty() ? Json() : latest().stop_string; }

    // Here `input_tokens` leaves out the cached ones.
    Json usage() const {
        const GenerationStats& stats = latest().stats;
        return Json::Object{{"input_tokens", stats.prompt - stats.reused},
                            {"cache_read_input_tokens", stats.reused},
                            {"cache_creation_input_tokens", 0},
                            {"output_tokens", stats.generated},
                            {"output_tokens_details", Json::Object{{"thinking_tokens", stats.reasoning}}}};
    }

    const std::string id_ = random_id(), model_;
};

}  // namespace

Json anthropic_error(const Refusal& refusal) {
    // Claude Code looks for these words to tell that it should compact the conversation.
    const char* opening = refusal.code == "context_length_exceeded" ? "prompt is too long: " : "";
    const Json error =
        Json::Object{{"type", error_type(refusal.status)}, {"message", opening + valid_utf8(refusal.message)}};
    return Json::Object{{"type", "error"}, {"error", error}};
}

std::unique_ptr<ResponseWriter> anthropic_writer(std::string model, bool streamed) {
    return std::make_unique<AnthropicWriter>(std::move(model), streamed);
}

}  // namespace kerf::server
