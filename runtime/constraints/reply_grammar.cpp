#include "runtime/constraints/reply_grammar.h"

#include <algorithm>

#include "base/ascii.h"
#include "runtime/chat/openai_messages.h"
#include "runtime/constraints/qwen_parameters.h"
#include "runtime/constraints/vocabulary.h"
#include "runtime/text/excerpt.h"

namespace kerf {
namespace {

using namespace constraints;
using Opening = ReplyForm::Opening;

bool is_strict(const Json& tool) { return function_of(tool)["strict"] == true; }
const std::string& name_of(const Json& tool) { return function_of(tool)["name"].string("a tool's name"); }

class ReplyRules {
public:
    ReplyRules(const Constraint& constraint, const ReplyForm& form, bool one_call, const Tokenizer& tokenizer,
               const std::string& name)
        : constraint_(constraint),
          form_(form),
          one_call_(one_call || !constraint.function.empty()),
          tokenizer_(tokenizer),
          ebnf_(name),
          json_strings_(StringSyntax::json(ebnf_)) {}

    std::string write() {
        ebnf_.define(Grammar::kRoot, {reply()});
        return ebnf_.rules();
    }

private:
    Expression reply() {
        switch (form_.format) {
            case ReplyFormat::qwen: return qwen();
            case ReplyFormat::harmony: return harmony();
            case ReplyFormat::gemma: return gemma();
            case ReplyFormat::llama: return llama();
            default: return held_answer();
        }
    }

    Expression tag(std::string_view spelling) const { return tag_literal(tokenizer_, spelling); }

    // It has no special token, and none of these in any other spelling.
    Expression prose_without(std::initializer_list<std::string_view> markup) {
        Expressions literals = {literal({&kMarkupByte, 1})};
        for (const std::string_view each : markup) literals.push_back(literal(each));
        return ebnf_.text_without(literals);
    }

    bool answer_is_free() const { return !constraint_.needs_call && !constraint_.holds_answer(); }

    // It matches nothing if the answer is free, or there is to be none.
    Expression held_answer() {
        if (constraint_.needs_call || !constraint_.holds_answer()) return "";
        return constraint_.schema ? values(*constraint_.schema, json_strings_) : "root";
    }

    Expression values(const Schema& schema, const StringSyntax& strings) {
        ValueRules rules(ebnf_, schema, strings);
        const Expression root = rules.of(schema.root());
        rules.finish();
        return root;
    }

    Expression arguments(const Json& parameters, const Json& tool) {
        const Schema schema(parameters, text("the parameters of the tool {}", excerpt(name_of(tool))),
                            Schema::Use::arguments);
        if (form_.format == ReplyFormat::gemma) return values(schema, StringSyntax::delimited(ebnf_, tag("<|\"|>")));
        if (!form_.calls_in_xml) return values(schema, json_strings_);
        ValueRules json(ebnf_, schema, json_strings_);
        const Expression root = qwen_parameters_rule(ebnf_, schema, json, tool);
        json.finish();
        return root;
    }

    // A call that is demanded is held to its parameters too, if that can be done. Any other need only be well formed.
    Expression arguments(const Json& tool) {
        const Json& given = function_of(tool)["parameters"];
        const Json parameters = given.is_null() ? Json::Object() : given;
        if (is_strict(tool)) return arguments(parameters, tool);
        if (constraint_.needs_call) {
            const Ebnf before = ebnf_;
            try {
                return arguments(parameters, tool);
            } catch (const Error& error) {
                if (error.status() != Status::unsupported && error.status() != Status::invalid_argument) throw;
                ebnf_ = before;
            }
        }
        if (any_arguments_.empty()) any_arguments_ = arguments(Json::Object{{"additionalProperties", true}}, tool);
        return any_arguments_;
    }

    // A call to any of the tools that may be called, from its name on.
    Expression any_call(const std::function<Expression(const std::string& name, const Expression& arguments)>& call) {
        Expressions options;
        for (const Json& tool : form_.tools) {
            const std::string& name = name_of(tool);
            if (!constraint_.function.empty() && name != constraint_.function) continue;
            if (name.size() > 256 || name.find_first_of(" <>{}\"\\") != name.npos || ascii::has_control(name))
                throw Error(Status::invalid_argument,
                            "the tool {} has a name that no call can hold; use up to 256 letters, digits, _ and -",
                            excerpt(name));
            options.push_back(call(name, arguments(tool)));
        }
        return ebnf_.choice(std::move(options));
    }

    Expression calls(const Expression& call, const Expression& separator) {
        return sequence({call, one_call_ ? kNoText : ebnf_.repeat(sequence({separator, call}), {})});
    }

    // For formats in which a tag opens a call, anywhere in the answer. Before a quotation mark the tag is only named.
    Expression answer_or_calls(const Expression& open, const Expression& call, const Expression& separator,
                               const Expression& prose) {
        if (!answer_is_free()) return ebnf_.choice({held_answer(), calls(sequence({open, call}), separator)});
        const Expression call_or_mention = ebnf_.choice({call, R"([`'"),.])"});
        return sequence({prose, ebnf_.repeat(sequence({open, call_or_mention, prose}), {})});
    }

    Expression after_reasoning(const Expression& open, const Expression& rest, const Expression& answer) {
        if (form_.opening == Opening::answer) return answer;
        return sequence({form_.opening == Opening::reasoning ? rest : optional(sequence({open, rest})), answer});
    }

    Expression qwen() {
        const Expression space = json_space(ebnf_);
        const Expression named = any_call([&](const std::string& name, const Expression& given) {
            if (form_.calls_in_xml) return sequence({literal(name + ">\n"), given});
            return sequence(
                {literal(name + "\","), space, literal("\"arguments\":"), space, given, space, literal("}")});
        });
        const Expression head =
            form_.calls_in_xml ? literal("\n<function=")
                               : sequence({space, literal("{"), space, literal("\"name\":"), space, literal("\"")});
        const Expression call = sequence({head, named, optional(literal("\n")), tag("</tool_call>")});
        // The parser is forgiving, and would find calls in the reasoning, and calls that lack their tag.
        const Expression thought =
            form_.tools.empty() ? prose_without({"</think>"}) : prose_without({"</think>", "<tool_call>"});
        const Expression prose = prose_without({"<think>", "<tool_call>", "<function="});
        const Expression gap = answer_is_free() ? kNoText : R"("\n"{0,2})";
        return after_reasoning(tag("<think>"), sequence({thought, tag("</think>"), gap}),
                               answer_or_calls(tag("<tool_call>"), call, literal("\n"), prose));
    }

    Expression gemma() {
        const Expression named = any_call([](const std::string& name, const Expression& given) {
            return sequence({literal(name), given});
        });
        const Expression call = sequence({literal("call:"), named, tag("<tool_call|>")}), prose = prose_without({});
        return after_reasoning(sequence({tag("<|channel>"), literal("thought\n")}),
                               sequence({prose, tag("<channel|>")}),
                               answer_or_calls(tag("<|tool_call>"), call, kNoText, prose));
    }

    // A call ends the reply, and the recipient may stand before the channel or after it.
    Expression harmony() {
        const Expression prose = prose_without({});
        Expression answer = answer_is_free() ? prose : held_answer();
        if (form_.opening == Opening::answer) return answer;
        const auto channel = [&](const char* name) { return sequence({tag("<|channel|>"), literal(name)}); };
        const Expression json = sequence({optional(literal(" ")), tag("<|constrain|>"), literal("json")});
        const Expression message = tag("<|message|>"), recipient = literal(" to=functions.");
        const Expression head_end = sequence({ebnf_.choice({kNoText, json, literal(" json")}), message});
        std::map<std::string, Expression> arguments_of;
        const Expression after_channel = any_call([&](const std::string& name, const Expression& given) {
            return sequence({literal(name), head_end, arguments_of[name] = given});
        });
        Expressions before_channel;
        for (const auto& [name, given] : arguments_of)
            before_channel.push_back(sequence({literal(name), channel("commentary"), head_end, given}));

        const Expression rest = sequence({prose, tag("<|end|>"), tag("<|start|>"), literal("assistant")});
        const Expression preamble =
            answer_is_free() ? optional(sequence({channel("commentary"), message, rest})) : kNoText;
        const Expression last = ebnf_.choice({sequence({channel("commentary"), recipient, after_channel}),
                                              sequence({recipient, ebnf_.choice(std::move(before_channel))}),
                                              sequence({channel("final"), optional(json), message, answer})});
        return after_reasoning(sequence({channel("analysis"), message}), rest, sequence({preamble, last}));
    }

    // Only the beginning tells a call from an answer.
    Expression llama() {
        const Expression named = any_call([](const std::string& name, const Expression& given) {
            return sequence({literal(name + "\", \"parameters\": "), given, literal("}")});
        });
        const Expression call =
            sequence({literal("{"), optional(literal(R"("type": "function", )")), literal(R"("name": ")"), named});
        const Expression all = sequence({optional(tag("<|python_tag|>")), calls(call, literal("; "))});
        if (!answer_is_free()) return ebnf_.choice({held_answer(), all});
        const CharacterSet visible('!', CharacterSet::kLast);
        const Expression prose = prose_without({"<|python_tag|>"});
        return ebnf_.choice({all, sequence({character_class(visible - CharacterSet(U"{")), prose}),
                             sequence({literal("{"), json_space(ebnf_), literal("\""),
                                       character_class(visible - CharacterSet(U"nt")), prose})});
    }

    const Constraint& constraint_;
    const ReplyForm& form_;
    const bool one_call_;
    const Tokenizer& tokenizer_;
    Ebnf ebnf_;
    const StringSyntax json_strings_;
    Expression any_arguments_;
};

void check_suits(const Constraint& constraint, const ReplyForm& form, const std::string& name) {
    if (form.opening == Opening::elsewhere)
        throw Error(Status::invalid_argument, "{} can hold only a new reply, not a message that is continued", name);
    if (constraint.needs_call && form.tools.empty())
        throw Error(Status::invalid_argument, "tool_choice demands a call, but there are no tools");
    const auto is_named = [&](const Json& tool) { return name_of(tool) == constraint.function; };
    if (!constraint.function.empty() && std::ranges::none_of(form.tools, is_named))
        throw Error(Status::invalid_argument, "tool_choice names {}, which is not among the tools",
                    excerpt(constraint.function));
    const bool cannot_call =
        form.format == ReplyFormat::plain || (form.format == ReplyFormat::harmony && form.opening == Opening::answer);
    if (cannot_call && (constraint.needs_call || std::ranges::any_of(form.tools, is_strict)))
        throw Error(Status::unsupported,
                    "kerf knows no syntax for calls with this chat template, so it can neither demand one nor hold one "
                    "to a strict tool");
}

}  // namespace

std::optional<Grammar> reply_grammar(const Constraint& constraint, const ReplyForm& form, bool one_call,
                                     const Tokenizer& tokenizer) {
    if (!constraint.holds_answer() && !constraint.needs_call && std::ranges::none_of(form.tools, is_strict))
        return std::nullopt;
    const std::string name =
        constraint.holds_answer() && !constraint.needs_call ? constraint.name : "the tools' schemas";
    check_suits(constraint, form, name);
    // The user's rules come first, so that an error has their line.
    return Grammar{.rules = constraint.grammar + '\n' + ReplyRules(constraint, form, one_call, tokenizer, name).write(),
                   .name = name};
}

}  // namespace kerf
