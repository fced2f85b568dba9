#include "server/protocols/responses_writer.h"

#include <ctime>

#include "base/text.h"

namespace kerf::server {
namespace {

using Kind = ReplyEvent::Kind;

class ResponsesWriter final : public BlockWriter {
public:
    ResponsesWriter(Json::Object settings, NamespacedFunctions functions, bool streamed)
        : BlockWriter(streamed), settings_(std::move(settings)), functions_(std::move(functions)) {}

    std::string opening() override {
        const std::string created = event("response.created", {{"response", whole()}});
        return created + keep_alive();
    }

    // An event and not a comment, which a client's limit on idle time may never see.
    std::string keep_alive() override { return event("response.in_progress", {{"response", whole()}}); }

    // The SDK raises an exception for the nested error of the first event, and other clients wait for the second.
    std::string failure(const Refusal& refusal) override {
        const Json error = openai_error(refusal)["error"];
        const std::string first = event(
            "error",
            {{"code", error["code"]}, {"message", error["message"]}, {"param", error["param"]}, {"error", error}});
        Json response = whole();
        response.set("status", "failed");
        response.set("error", Json::Object{{"code", "server_error"}, {"message", error["message"]}});
        return first + event("response.failed", {{"response", std::move(response)}});
    }

    Json whole() const override {
        Json::Array output;
        for (size_t index = 0; index < blocks().size(); ++index)
            output.push_back(item(index, index == last() ? status() : "completed"));
        const Json why = Json::Object{{"reason", "max_output_tokens"}};
        Json::Object members = {{"id", "resp_" + id_},
                                {"object", "response"},
                                {"created_at", created_},
                                {"status", status()},
                                {"error", nullptr},
                                {"incomplete_details", is_cut_off() ? why : Json()},
                                {"output", std::move(output)},
                                {"usage", has_ended() ? usage() : Json()}};
        members.insert(members.end(), settings_.begin(), settings_.end());
        return members;
    }

private:
    std::string reply_began() override { return ""; }

    std::string block_began() override {
        Json opened = item(last(), "in_progress");
        if (!is_call()) opened.set("content", Json::Array());
        const std::string added =
            event("response.output_item.added", {{"output_index", last()}, {"item", std::move(opened)}});
        return is_call() ? added : added + item_event("response.content_part.added", "part", part(blocks().back()));
    }

    std::string block_grew(const std::string& more) override { return text_event(".delta", "delta", more); }

    std::string block_ended() override {
        std::string out = text_event(".done", is_call() ? "arguments" : "text", blocks().back().text);
        if (!is_call()) out += item_event("response.content_part.done", "part", part(blocks().back()));
        const Json closed = item(last(), is_cut_off() ? "incomplete" : "completed");
        return out + event("response.output_item.done", {{"output_index", last()}, {"item", closed}});
    }

    std::string reply_ended() override { return event(text("response.{}", status()), {{"response", whole()}}); }

    size_t last() const { return blocks().size() - 1; }
    bool is_call() const { return blocks().back().kind == Kind::tool_call; }
    bool has_ended() const { return latest().finish != Finish::not_yet; }
    bool is_cut_off() const { return latest().finish == Finish::length || latest().finish == Finish::context; }
    const char* status() const { return !has_ended() ? "in_progress" : is_cut_off() ? "incomplete" : "completed"; }

    std::string event(const std::string& type, Json::Object members) {
        members.emplace_back("sequence_number", sequence_number_++);
        return typed_event(type, std::move(members));
    }

    // About what is inside the last item.
    std::string item_event(const std::string& type, const char* field, Json value) {
        Json::Object members = {{"item_id", item_id(last())}, {"output_index", last()}, {field, std::move(value)}};
        if (!is_call()) members.emplace_back("content_index", 0);
        if (type.starts_with("response.output_text")) members.emplace_back("logprobs", Json::Array());
        return event(type, std::move(members));
    }

    std::string text_event(const char* ending, const char* field, const std::string& words) {
        const char* what = is_call()                              ? "function_call_arguments"
                           : blocks().back().kind == Kind::answer ? "output_text"
                                                                  : "reasoning_text";
        return item_event(text("response.{}{}", what, ending), field, words);
    }

    std::string item_id(size_t index) const {
        const Kind kind = blocks()[index].kind;
        return text("{}_{}_{}", kind == Kind::answer ? "msg" : kind == Kind::reasoning ? "rs" : "fc", id_, index);
    }

    static Json part(const Block& block) {
        if (block.kind == Kind::reasoning) return Json::Object{{"type", "reasoning_text"}, {"text", block.text}};
        return Json::Object{
            {"type", "output_text"}, {"text", block.text}, {"annotations", Json::Array()}, {"logprobs", Json::Array()}};
    }

    Json item(size_t index, const char* state) const {
        const Block& block = blocks()[index];
        Json result = Json::Object{{"id", item_id(index)}, {"status", state}};
        if (block.kind == Kind::tool_call) {
            const auto namespaced = functions_.find(block.name);
            result.set("type", "function_call");
            result.set("call_id", text("call_{}_{}", id_, index));
            result.set("name", namespaced == functions_.end() ? block.name : namespaced->second.name);
            if (namespaced != functions_.end()) result.set("namespace", namespaced->second.space);
            result.set("arguments", block.text);
            return result;
        }
        if (block.kind == Kind::answer) {
            result.set("type", "message");
            result.set("role", "assistant");
        } else {
            result.set("type", "reasoning");
            result.set("summary", Json::Array());
        }
        result.set("content", Json::Array{part(block)});
        return result;
    }

    Json usage() const {
        const GenerationStats& stats = latest().stats;
        return Json::Object{
            {"input_tokens", stats.prompt},
            {"input_tokens_details", Json::Object{{"cached_tokens", stats.reused}, {"cache_write_tokens", 0}}},
            {"output_tokens", stats.generated},
            {"output_tokens_details", Json::Object{{"reasoning_tokens", stats.reasoning}}},
            {"total_tokens", stats.prompt + stats.generated}};
    }

    const Json::Object settings_;
    const NamespacedFunctions functions_;
    const std::string id_ = random_id();
    const int64_t created_ = std::time(nullptr);
    int64_t sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<ResponseWriter> responses_writer(Json::Object settings, NamespacedFunctions functions, bool streamed) {
    return std::make_unique<ResponsesWriter>(std::move(settings), std::move(functions), streamed);
}

}  // namespace kerf::server
