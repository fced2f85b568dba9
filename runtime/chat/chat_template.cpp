#include "runtime/chat/chat_template.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/files.h"
#include "runtime/chat/formats/gemma_messages.h"
#include "runtime/chat/formats/harmony_prompt.h"
#include "runtime/chat/message_rewrites.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/chat/special_token_escape.h"
#include "runtime/chat/template_traits.h"
#include "runtime/chat/tool_results.h"
#include "runtime/jinja/unicode.h"

namespace kerf {
namespace {

// Follows the text of a message that is to be continued. If its space is lost, the template trims that text.
constexpr std::string_view kContinuation = "KERF0CONTINUES0HERE ";

jinja::RenderOptions options_for(const ChatRequest& request) {
    jinja::RenderOptions options;
    if (std::tm local{}; request.began && ::localtime_r(&*request.began, &local)) options.now = local;
    // Some published templates, such as Gemma 4's, go through the other messages again for each message.
    constexpr size_t kStepsPerPair = 32, kMostSteps = 500'000'000;
    const size_t pairs = request.messages.size() * request.messages.size();
    options.limits.steps = std::clamp(kStepsPerPair * pairs, options.limits.steps, kMostSteps);
    return options;
}

void mark_continuation(Message& last) {
    if (last.role == Role::tool || !last.calls.empty())
        throw Error(Status::invalid_argument,
                    "the last message cannot be continued, since it is a tool's call or result");
    last.parts.emplace_back(std::string(kContinuation));
}

void cut_at_continuation(std::string& prompt) {
    const size_t at = prompt.rfind(jinja::trim_end(kContinuation));
    if (at == prompt.npos)
        throw Error(Status::invalid_argument, "the last message cannot be continued, since the template leaves it out");
    const std::string_view before = std::string_view(prompt).substr(0, at);
    const bool trims = prompt.compare(at, kContinuation.size(), kContinuation) != 0;
    prompt.resize(trims ? jinja::trim_end(before).size() : at);
}

// What a model writes to begin its reasoning, if its prompt has not.
std::string_view reasoning_start(ReplyFormat format) {
    if (format == ReplyFormat::qwen) return "<think>\n";
    if (format == ReplyFormat::gemma) return "<|channel>thought\n";
    if (format == ReplyFormat::harmony) return "<|channel|>analysis<|message|>";
    throw Error(Status::invalid_argument, "the last message cannot be continued, since this model does not reason");
}

Json::Object constants_of(const Json& special_tokens) {
    Json::Object constants = special_tokens.is_null() ? Json::Object() : special_tokens.object("the special tokens");
    constants.emplace_back("documents", nullptr);
    return constants;
}

}  // namespace

struct ChatTemplate::Variant {
    Variant(const std::string& source, std::string its_name, const Json& special_tokens)
        : name(std::move(its_name)),
          compiled(source, name),
          constants(constants_of(special_tokens)),
          tags(tags_in(source)),
          traits(source, compiled, constants) {}

    // The messages, such that the template shows all of them, each in its right place.
    Messages fitted(const ChatRequest& request) const {
        Messages messages = request.messages;
        if (messages.empty()) throw Error(Status::invalid_argument, "messages is empty");
        if ((!traits.takes_images || traits.is_gpt_oss) && std::ranges::any_of(messages, &Message::has_images))
            throw Error(Status::invalid_argument, "this model's chat template takes no images; use a vision model");
        if (traits.drops_results && std::ranges::count(messages, Role::tool, &Message::role))
            throw Error(
                Status::unsupported,
                "this model's chat template would drop the tools' results; use a model that was made for tools");
        if (traits.cuts_thoughts) cut_thought_channels(messages);
        if (request.end == PromptEnd::inside_last_message) mark_continuation(messages.back());
        drop_billing_header(messages);
        pair_results_with_calls(messages);
        if (traits.needs_calls_as_text) append_calls_to_text(messages);
        if (traits.takes_responses) move_results_beside_calls(messages);
        if (traits.format == ReplyFormat::llama || (traits.format == ReplyFormat::harmony && !traits.is_gpt_oss))
            split_parallel_calls(messages);
        if (!traits.takes_later_system || traits.is_gpt_oss) join_system_messages(messages);
        if (traits.drops_system) fold_system_message(messages);
        if (traits.needs_user) ensure_user_message(messages);
        return messages;
    }

    // All that the user gives the template, as one object.
    Json::Object inputs(const ChatRequest& request, const Messages& messages) const {
        const bool describes = traits.format == ReplyFormat::harmony || traits.format == ReplyFormat::gemma;
        Json::Object result;
        result.emplace_back("messages", write_for_template(messages, traits.needs_parts));
        result.emplace_back("tools", describes ? with_descriptions(request.tools) : request.tools);
        result.emplace_back("add_generation_prompt", request.end == PromptEnd::new_reply);
        if (request.variables.is_null()) return result;
        for (const auto& [key, value] : request.variables.object("")) {
            if (key == "messages" || key == "tools" || key == "add_generation_prompt")
                throw Error(Status::invalid_argument,
                            "'{}' belongs in the request itself, not among the template's variables", key);
            const bool is_effort = key == "reasoning_effort" && value.is_string();
            result.emplace_back(key, is_effort ? std::string(traits.nearest_effort(value.string(""))) : value);
        }
        return result;
    }

    // The template writes the system turn, which has the model's identity, the date and the effort.
    std::string render_harmony(const Json& variables, const jinja::RenderOptions& options) const {
        constexpr std::string_view kEnd = "<|end|>";
        const Json& tools = variables["tools"];
        Json::Object opening;
        for (const auto& variable : variables.object(""))
            if (variable.first != "messages" && variable.first != "tools") opening.push_back(variable);
        const Json any_tool = Json::Object{{"name", "f"}};
        opening.emplace_back("messages", write_for_template({{Role::user, {""}}}, false));
        opening.emplace_back("tools", tools.is_null() ? Json() : with_descriptions(Json::Array{any_tool}));
        const std::string first_turns = compiled.render(std::move(opening), options);
        return first_turns.substr(0, first_turns.find(kEnd)).append(kEnd) +
               harmony_turns(variables["messages"].array(""), tools, variables["add_generation_prompt"].boolean(""));
    }

    // `escape` is null for a prompt that is only shown.
    std::string render(const ChatRequest& request, const Messages& messages, const SpecialTokenEscape* escape) const {
        Json::Object variables = constants;
        for (auto& [key, value] : inputs(request, messages))
            variables.emplace_back(key, escape ? escape->mask(value) : std::move(value));
        const Json all = std::move(variables);
        std::string prompt =
            traits.is_gpt_oss ? render_harmony(all, options_for(request)) : compiled.render(all, options_for(request));
        if (request.end == PromptEnd::inside_last_message) cut_at_continuation(prompt);
        return prompt;
    }

    // Templates show only reasoning that has ended, so it is put after the opening of a new reply, as it was written.
    Rendered render_in_reasoning(const ChatTemplate& owner, const Tokenizer& tokenizer, ChatRequest request) const {
        const std::string reasoning = request.messages.back().reasoning.value_or("");
        request.messages.pop_back();
        request.end = PromptEnd::new_reply;
        Rendered rendered = owner.render_for(tokenizer, request);
        if (!rendered.parser->in_reasoning()) {
            rendered.text += reasoning_start(traits.format);
            ReplyForm form = rendered.parser->form();
            form.opening = ReplyForm::Opening::undecided;
            rendered.parser = ReplyParser::create(std::move(form), rendered.text);
        }
        rendered.text += SpecialTokenEscape(tokenizer, tags).mask(reasoning).string("");
        rendered.parser->feed(".");  // or it would drop a line feed that follows, as it does after the opening tag
        return rendered;
    }

    std::string name;
    jinja::Template compiled;
    Json::Object constants;
    TagSet tags;
    TemplateTraits traits;
};

ChatTemplate::ChatTemplate(const std::string& source, const std::string& name, const Json& special_tokens,
                           const std::string& tool_source)
    : default_(std::make_shared<Variant>(source, name, special_tokens)),
      tool_use_(tool_source.empty() ? default_
                                    : std::make_shared<Variant>(tool_source, name + " (tool_use)", special_tokens)) {}

ChatTemplate ChatTemplate::from_file(const std::filesystem::path& file, const Json& special_tokens) {
    const auto only =
        std::make_shared<Variant>(read_text_file(file, jinja::kMaxSourceBytes), file.string(), special_tokens);
    only->traits.is_gpt_oss = false;
    return ChatTemplate(only).checked();
}

// A failed download leaves the server's error as the file, and any text is a valid template.
ChatTemplate ChatTemplate::checked() && {
    for (const Variant* variant : {default_.get(), tool_use_.get()})
        if (variant->traits.drops_messages)
            throw Error(Status::bad_file,
                        "{} is no chat template, since it shows no message; if a download failed, repeat it",
                        variant->name);
    return std::move(*this);
}

const ChatTemplate::Variant& ChatTemplate::variant_for(const ChatRequest& request) const {
    return request.tools.is_null() ? *default_ : *tool_use_;
}

std::string ChatTemplate::render(const ChatRequest& request) const {
    const Variant& variant = variant_for(request);
    return variant.render(request, variant.fitted(request), nullptr);
}

ChatTemplate::Rendered ChatTemplate::render_for(const Tokenizer& tokenizer, const ChatRequest& request) const {
    const Variant& variant = variant_for(request);
    if (request.end == PromptEnd::inside_reasoning) return variant.render_in_reasoning(*this, tokenizer, request);
    const Messages messages = variant.fitted(request);
    const SpecialTokenEscape escape(tokenizer, variant.tags);
    Rendered rendered{variant.render(request, messages, &escape)};
    for (const Message& message : messages)
        for (const Message::Part& part : message.parts)
            if (const auto* image = std::get_if<ImageFile>(&part)) rendered.images.push_back(*image);
    ReplyForm form{.format = variant.traits.format, .calls_in_xml = variant.traits.calls_in_xml};
    if (request.tools.is_array()) form.tools = request.tools.array("");
    if (request.end != PromptEnd::new_reply) form.opening = ReplyForm::Opening::elsewhere;
    rendered.parser = ReplyParser::create(std::move(form), rendered.text);
    return rendered;
}

std::vector<int> ChatTemplate::encode(const ChatRequest& request, const Tokenizer& tokenizer) const {
    return tokenizer.encode(SpecialTokenEscape::unmask(render_for(tokenizer, request).text));
}

bool ChatTemplate::takes_tools() const { return tool_use_->traits.takes_tools; }

bool ChatTemplate::takes_calls() const { return tool_use_->traits.takes_calls; }

ReplyFormat ChatTemplate::reply_format() const { return tool_use_->traits.format; }

}  // namespace kerf
