#include "runtime/chat/chat_template.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/chat/formats/gemma_messages.h"
#include "runtime/chat/message_checks.h"
#include "runtime/chat/message_rewrites.h"
#include "runtime/chat/special_token_escape.h"
#include "runtime/jinja/template.h"

namespace kerf {
namespace {

bool mentions(std::string_view text, std::string_view word) { return text.find(word) != text.npos; }

ReplyFormat detect_format(std::string_view source) {
    if (mentions(source, "<|channel|>") && mentions(source, "<|message|>")) return ReplyFormat::harmony;
    if (mentions(source, "<|turn>") && mentions(source, "<|channel>")) return ReplyFormat::gemma;
    const bool tagged = mentions(source, "<think>") || mentions(source, "</think>") || mentions(source, "<tool_call>");
    return tagged ? ReplyFormat::qwen : ReplyFormat::plain;
}

jinja::RenderOptions options_for(const ChatRequest& request) {
    std::tm local{};
    if (request.began && ::localtime_r(&*request.began, &local)) return {.now = local};
    return {};
}

}  // namespace

struct ChatTemplate::Variant {
    Variant(const std::string& source, const std::string& name, const Json& special_tokens)
        : compiled(source, name),
          constants(special_tokens.is_null() ? Json::Object() : special_tokens.object("the special tokens")),
          tags(tags_in(source)),
          format(detect_format(source)),
          takes_tools(mentions(source, "tools")),
          takes_calls(takes_tools || mentions(source, "tool_calls")),
          takes_responses(mentions(source, "tool_responses")) {
        // Templates do not declare what they take, and some drop the rest in silence, so they are tried out.
        constants.emplace_back("documents", nullptr);
        takes_later_system = shows_probe(R"([{"role": "system", "content": "a"}, {"role": "user", "content": "b"},
            {"role": "assistant", "content": "c"}, {"role": "system", "content": "PROBE"},
            {"role": "user", "content": "d"}])");
        takes_images =
            shows_probe(R"([{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "PROBE"}]}])");
        cuts_thoughts = format == ReplyFormat::gemma && !shows_probe(R"([{"role": "user", "content": "a"},
            {"role": "assistant", "content": "<|channel>PROBE<channel|>b"}, {"role": "user", "content": "c"}])");
    }

    // Whether the word PROBE comes out as text, and not within a list that is printed whole.
    bool shows_probe(std::string_view messages) const {
        constexpr size_t kProbeSteps = 1'000'000;
        try {
            const std::string prompt = render(
                Json::Object{
                    {"messages", Json::parse(messages, "")}, {"tools", nullptr}, {"add_generation_prompt", true}},
                {.limits = {.steps = kProbeSteps}});
            return mentions(prompt, "PROBE") && !mentions(prompt, "PROBE'}");
        } catch (const Error&) {
            return false;
        }
    }

    // All that the user gives the template, as one object.
    Json inputs(const ChatRequest& request) const {
        Json messages = without_image_urls(checked_messages(request.messages)), tools = checked_tools(request.tools);
        const auto has_image = [](const Json& message) { return message["content"].is_array(); };
        if (!takes_images && std::ranges::any_of(messages.array(""), has_image))
            throw Error(Status::invalid_argument, "this model's chat template takes no images; use a vision model");
        if (cuts_thoughts) messages = without_thought_channels(messages);
        if (format == ReplyFormat::gemma && takes_responses) messages = with_results_beside_calls(messages);
        if (!takes_later_system) messages = with_one_system_message(messages);
        if (format == ReplyFormat::harmony) messages = with_one_call_per_message(messages);
        if (format == ReplyFormat::harmony || format == ReplyFormat::gemma) tools = with_descriptions(tools);
        Json::Object result;
        result.emplace_back("messages", std::move(messages));
        result.emplace_back("tools", std::move(tools));
        result.emplace_back("add_generation_prompt", request.add_generation_prompt);
        const size_t reserved = result.size();
        if (request.variables.is_null()) return result;
        reading_request([&] {
            for (const auto& variable : request.variables.object("the template's variables")) {
                for (size_t i = 0; i < reserved; ++i)
                    if (result[i].first == variable.first)
                        throw Error(Status::invalid_argument,
                                    "'{}' belongs in the request itself, not among the template's variables",
                                    variable.first);
                result.push_back(variable);
            }
        });
        return result;
    }

    std::string render(const Json& given, const jinja::RenderOptions& options) const {
        Json::Object variables = constants;
        variables.insert(variables.end(), given.object("").begin(), given.object("").end());
        return compiled.render(std::move(variables), options);
    }

    jinja::Template compiled;
    Json::Object constants;
    TagSet tags;
    ReplyFormat format;
    bool takes_tools, takes_calls, takes_responses, takes_later_system, takes_images, cuts_thoughts;
};

ChatTemplate::ChatTemplate(const std::string& source, const std::string& name, const Json& special_tokens,
                           const std::string& tool_source)
    : default_(std::make_shared<Variant>(source, name, special_tokens)),
      tool_use_(tool_source.empty() ? default_
                                    : std::make_shared<Variant>(tool_source, name + " (tool_use)", special_tokens)) {}

const ChatTemplate::Variant& ChatTemplate::variant_for(const ChatRequest& request) const {
    return request.tools.is_array() && !request.tools.array("").empty() ? *tool_use_ : *default_;
}

std::string ChatTemplate::render(const ChatRequest& request) const {
    const Variant& variant = variant_for(request);
    return variant.render(variant.inputs(request), options_for(request));
}

std::vector<int> ChatTemplate::encode(const ChatRequest& request, const Tokenizer& tokenizer) const {
    const Variant& variant = variant_for(request);
    const Json masked = SpecialTokenEscape(tokenizer, variant.tags).mask(variant.inputs(request));
    return tokenizer.encode(SpecialTokenEscape::unmask(variant.render(masked, options_for(request))));
}

bool ChatTemplate::takes_tools() const { return tool_use_->takes_tools; }

bool ChatTemplate::takes_calls() const { return tool_use_->takes_calls; }

ReplyFormat ChatTemplate::reply_format() const { return tool_use_->format; }

std::unique_ptr<ReplyParser> ChatTemplate::reply_parser(const ChatRequest& request) const {
    return ReplyParser::create(variant_for(request).format, render(request), request.tools);
}

}  // namespace kerf
