#include "runtime/chat/template_traits.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/chat/formats/harmony_prompt.h"
#include "runtime/chat/openai_messages.h"

namespace kerf {
namespace {

constexpr std::string_view kEfforts[] = {"low", "medium", "high", "xhigh"};
constexpr const char* kMark = "7391";  // digits, which no change of case or escaping hides

bool mentions(std::string_view text, std::string_view word) { return text.find(word) != text.npos; }

ReplyFormat detect_format(std::string_view source) {
    if (mentions(source, "<|channel|>") && mentions(source, "<|message|>")) return ReplyFormat::harmony;
    if (mentions(source, "<|turn>") && mentions(source, "<|channel>")) return ReplyFormat::gemma;
    const bool tagged = mentions(source, "<think>") || mentions(source, "</think>") || mentions(source, "<tool_call>");
    if (tagged) return ReplyFormat::qwen;
    const bool is_llama = mentions(source, "ipython") && mentions(source, "\"parameters\": ");
    return is_llama ? ReplyFormat::llama : ReplyFormat::plain;
}

Message system(const std::string& words) { return {Role::system, {words}}; }
Message user(const std::string& words) { return {Role::user, {words}}; }
Message assistant(const std::string& words) { return {Role::assistant, {words}}; }

struct Prober {
    // Nothing if the template refuses.
    std::optional<std::string> render(const Messages& messages, const Json::Object& more = {}) const {
        constexpr size_t kSteps = 1'000'000;
        Json::Object variables = constants;
        variables.emplace_back("messages", write_for_template(messages, as_parts));
        variables.emplace_back("tools", nullptr);
        variables.emplace_back("add_generation_prompt", true);
        variables.insert(variables.end(), more.begin(), more.end());
        try {
            return compiled.render(std::move(variables), {.limits = {.steps = kSteps}});
        } catch (const Error&) {
            return std::nullopt;
        }
    }

    // Whether the mark comes out as text, and not within a list of parts that is printed whole.
    bool shows(const Messages& messages) const {
        const std::string prompt = render(messages).value_or("");
        return mentions(prompt, kMark) && !mentions(prompt, text("{}'}}", kMark));
    }

    // Whether it gives a prompt without the mark.
    bool drops(const Messages& messages, const Json::Object& more = {}) const {
        return !mentions(render(messages, more).value_or(kMark), kMark);
    }

    // Likewise for a call of the function `name`, and its result.
    bool drops_in_round(const std::string& name, const std::string& result) const {
        const Json tools = Json::parse(R"([{"type": "function", "function":
            {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}}])",
                                       "");
        const Message call{.role = Role::assistant, .calls = {{.id = "c", .name = name, .arguments = Json::Object()}}};
        return drops({user("a"), call, {.role = Role::tool, .parts = {result}, .call_id = "c"}}, {{"tools", tools}});
    }

    const jinja::Template& compiled;
    const Json::Object& constants;
    bool as_parts = false;
};

}  // namespace

TemplateTraits::TemplateTraits(std::string_view source, const jinja::Template& compiled, const Json::Object& constants)
    : format(detect_format(source)),
      takes_tools(mentions(source, "tools")),
      takes_calls(takes_tools || mentions(source, "tool_calls")),
      calls_in_xml(format == ReplyFormat::qwen && mentions(source, "<function=")),
      takes_responses(format == ReplyFormat::gemma && mentions(source, "tool_responses")) {
    const Messages question = {user(kMark)};
    needs_parts = !Prober{compiled, constants}.shows(question) && Prober{compiled, constants, true}.shows(question);
    const Prober probe{compiled, constants, needs_parts};
    is_gpt_oss = format == ReplyFormat::harmony &&
                 (mentions(source, "render_typescript_type") || source == kGptOssTemplate) && !needs_parts &&
                 probe.render(question).value_or("").starts_with("<|start|>system<|message|>");
    drops_messages = probe.drops(question);
    drops_system = probe.shows(question) && !mentions(probe.render({system(kMark), user("a")}).value_or(""), kMark);
    drops_results = !takes_responses && probe.drops_in_round("f", kMark);
    needs_calls_as_text = format == ReplyFormat::qwen && takes_tools && probe.drops_in_round(kMark, "b");
    needs_user = !probe.render({system("a")}) && probe.render({system("a"), user("b")});
    takes_later_system =
        !drops_system && probe.shows({system("a"), user("b"), assistant("c"), system(kMark), user("d")});
    takes_images = probe.shows({{Role::user, {ImageFile::from_url(""), kMark}}});
    cuts_thoughts = format == ReplyFormat::gemma &&
                    !probe.shows({user("a"), assistant(text("<|channel>{}<channel|>b", kMark)), user("c")});
    // GPT-OSS's template prints any word, but the model knows only the first three.
    for (const std::string_view effort : std::span(kEfforts).first(mentions(source, "xhigh") ? 4 : 3))
        if (probe.render(question, {{"reasoning_effort", std::string(effort)}})) efforts.push_back(effort);
}

std::string_view TemplateTraits::nearest_effort(std::string_view wanted) const {
    const auto rank = [](std::string_view effort) { return std::ranges::find(kEfforts, effort); };
    if (efforts.empty() || rank(wanted) == std::end(kEfforts)) return wanted;
    const auto enough = std::ranges::lower_bound(efforts, rank(wanted), {}, rank);
    return enough == efforts.end() ? efforts.back() : *enough;
}

}  // namespace kerf
