// Qwen's replies: reasoning in <think> tags, then the answer, then calls in one of two forms.
//
//   <tool_call>\n<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>\n</tool_call>
//   <tool_call>\n{"name": "NAME", "arguments": {...}}\n</tool_call>
#include <algorithm>
#include <set>
#include <utility>

#include "runtime/chat/formats/stream_parser.h"
#include "runtime/chat/formats/tool_arguments.h"

namespace kerf {
namespace {

constexpr std::string_view kCall = "<tool_call>", kCallEnd = "</tool_call>", kFunction = "<function=";
constexpr std::string_view kParameter = "<parameter=", kThinkEnd = "</think>";

class QwenParser : public StreamParser {
public:
    // Unless it `doubts`, it takes a call for one wherever in the answer it stands.
    QwenParser(std::string_view prompt, Json::Array tools, bool doubts)
        : StreamParser(std::move(tools)), doubts_(doubts) {
        prompt = prompt.substr(0, prompt.find_last_not_of(kSpace) + 1);
        if (prompt.ends_with("<think>")) enter_prose(State::reasoning);
    }

    bool in_reasoning() const override { return state_ == State::reasoning; }
    std::string_view reasoning_end() const override { return "\n</think>\n\n"; }

private:
    enum class State : uint8_t {
        start,
        reasoning,
        after_reasoning,  // which ended with a call: that is in doubt until an answer comes
        answer,
        parameters,      // of an XML call, between two of them
        value_start,     // of a parameter
        value,           // within it
        json_arguments,  // of a JSON call that began with its name
        json_call,       // any other JSON call, which is held until its end
        call_end,
    };

    bool step() override {
        switch (state_) {
            case State::start: return read_start();
            case State::reasoning: return read_reasoning();
            case State::after_reasoning: return read_after_reasoning();
            case State::answer: return read_answer();
            case State::parameters: return read_parameters();
            case State::value_start:
                if (rest()[0] == '\n') take(1);
                scanner_ = {};
                state_ = State::value;
                return true;
            case State::value: return read_value();
            case State::json_arguments: return read_json_arguments();
            case State::json_call: return read_json_call();
            case State::call_end: return read_call_end();
        }
        return false;
    }

    // A call that broke off is left unclosed, so that nobody takes half an argument for the whole.
    void flush() override {
        if (state_ == State::json_call) end_json_call("");
        if (state_ == State::value && !held_.empty()) emit(Kind::tool_arguments, '"' + json_escaped(held_));
        if (in_doubt()) settle_doubted(prose_kind(), QwenParser("", tools(), false));
        if (state_ != State::after_reasoning) flush_prose(prose_kind());
        held_.clear();
    }

    Kind prose_kind() const {
        return in_reasoning() || state_ == State::after_reasoning ? Kind::reasoning : Kind::answer;
    }

    void enter_prose(State state) {
        state_ = state;
        pass_markup();
    }

    bool read_start() {
        Lookahead ahead = look();
        if (ahead.words({"<think>"})) {
            take(ahead.size());
            enter_prose(State::reasoning);
        } else if (must_wait(ahead)) {
            return false;
        } else {
            state_ = State::answer;
        }
        return true;
    }

    bool read_doubted_call() {
        return read_doubted(prose_kind(), {.open = kCall, .close = kCallEnd, .other_open = kFunction});
    }

    // The tag and what shows that it is more than a mention.
    bool passes_call_opening(Lookahead& ahead) const {
        return !tools().empty() && ahead.word(kCall) && (ahead.words({kFunction}) || ahead.words({"{"}));
    }

    bool read_reasoning() {
        Lookahead ahead = look();
        if (ahead.word(kThinkEnd)) {
            take(ahead.size());
            if (in_doubt())
                state_ = State::after_reasoning;
            else
                enter_prose(State::answer);
        } else if (in_doubt()) {
            return !must_wait(ahead) && read_doubted_call();
        } else if (after_markup() && ahead.word("<think>")) {
            take(ahead.size());  // the model repeats the tag that the prompt gave it
        } else if (doubts_ && passes_call_opening(ahead)) {
            begin_doubt(ahead.size());
        } else if (must_wait(ahead)) {
            return false;
        } else {
            add_prose(prose_kind(), take_text("<"));
        }
        return true;
    }

    bool read_after_reasoning() {
        if (rest().size() < kMaxMarkup && rest().find_first_not_of(kSpace) == std::string_view::npos) return false;
        release_doubted(Kind::reasoning);
        enter_prose(State::answer);
        return true;
    }

    bool read_answer() {
        if (in_doubt()) return read_doubted_call();
        Lookahead ahead = look();
        std::string_view name;
        if (doubts_ && is_quoted()) {
            // The model may have forgotten to close its fence.
            if (passes_call_opening(ahead)) {
                begin_doubt(ahead.size());
                return true;
            }
        } else if (!tools().empty() && ahead.word(kCall)) {
            const size_t tag_size = ahead.size();
            if (ahead.words({kFunction})) {
                if (ahead.name_until('>', name)) return begin_call(name, ahead.size(), State::parameters);
            } else if (ahead.words({"{"})) {
                if (ahead.words({"\"name\"", ":", "\""}) && ahead.name_until('"', name) &&
                    ahead.words({",", "\"arguments\"", ":", "{"}))
                    return begin_call(name, ahead.size(), State::json_arguments);
                if (must_wait(ahead)) return false;
                take(tag_size);
                state_ = State::json_call;
                return true;
            }
        } else if (!tools().empty() && ahead.word(kFunction) && ahead.name_until('>', name) && is_declared(name)) {
            if (!doubts_) return begin_call(name, ahead.size(), State::parameters);
            begin_doubt(ahead.size());  // without its <tool_call>
            return true;
        }
        if (must_wait(ahead)) return false;
        add_prose(prose_kind(), take_text("<"));
        return true;
    }

    bool begin_call(std::string_view name, size_t head_size, State state) {
        function_ = name;
        take(head_size);
        emit(Kind::tool_call, function_);
        emit(Kind::tool_arguments, "{");
        scanner_ = {};
        scanner_.pass('{');
        keys_.clear();
        pass_markup();
        state_ = state;
        return true;
    }

    bool read_parameters() {
        Lookahead ahead = look();
        std::string_view key;
        if (ahead.words({kParameter})) {
            if (ahead.name_until('>', key)) {
                emit(Kind::tool_arguments, (keys_.empty() ? "\"" : ", \"") + json_escaped(key) + "\": ");
                keys_.emplace(key);
                parameter_ = {tools(), function_, key};
                if (parameter_.is_always_string()) emit(Kind::tool_arguments, "\"");
                take(ahead.size());
                state_ = State::value_start;
                return true;
            }
        } else if (ahead.words({"</function>"}) || ahead.words({kCallEnd})) {
            take(ahead.size());
            emit(Kind::tool_arguments, "}");
            enter_prose(State::call_end);
            return true;
        }
        if (must_wait(ahead)) return false;
        enter_prose(State::answer);
        return true;
    }

    // What shows that the model has left out a value's closing tag: the end of the call, or on a line of its own, a
    // declared parameter that is still to come.
    bool passes_unclosed_end(Lookahead& ahead, bool starts_line) const {
        if (ahead.word("</function>")) return ahead.words({kCallEnd});
        if (ahead.word(kCallEnd)) return ahead.words({kCall}) || ahead.starved();
        std::string_view key;
        return starts_line && ahead.word(kParameter) && ahead.name_until('>', key) && !keys_.contains(key) &&
               ParameterType(tools(), function_, key).is_declared();
    }

    // A string in a JSON list or object can hold any tags, but no line end.
    bool is_in_json_string(std::string_view markup) const {
        return (held_.starts_with('[') || held_.starts_with('{')) && scanner_.in_string() &&
               markup.find('\n') == markup.npos;
    }

    // A value may itself hold "</parameter>", so the tag counts only before more markup, or at the very end. One line
    // end on each side of the value is markup.
    bool read_value() {
        Lookahead ahead = look();
        const bool starts_line = ahead.word("\n");
        const bool closed = ahead.word("</parameter>");
        const size_t markup_size = ahead.size();
        const bool ends = closed ? ahead.words({kParameter}) || ahead.words({"</function>"}) ||
                                       ahead.words({kCallEnd}) || ahead.starved()
                                 : passes_unclosed_end(ahead, starts_line);
        if (must_wait(ahead)) return false;
        if (ends && !is_in_json_string(rest().substr(0, ahead.size()))) {
            take(markup_size);
            emit(Kind::tool_arguments,
                 parameter_.is_always_string() ? "\"" : parameter_.to_json(std::exchange(held_, {})));
            state_ = State::parameters;
        } else if (parameter_.is_always_string()) {
            emit(Kind::tool_arguments, json_escaped(take_text("\n<")));
        } else {
            const std::string_view more = take_text("\n<");
            for (const char byte : more) scanner_.pass(byte);
            held_ += more;
        }
        return true;
    }

    bool read_json_arguments() {
        Lookahead ahead = look();
        if (!scanner_.in_string() && ahead.word(kCallEnd)) {
            state_ = State::call_end;
            return true;
        }
        if (must_wait(ahead)) return false;
        scanner_.pass(rest()[0]);
        emit(Kind::tool_arguments, take(1));
        if (!scanner_.in_brackets()) state_ = State::call_end;
        return true;
    }

    bool read_json_call() {
        Lookahead ahead = look();
        if (ahead.word(kCallEnd)) {
            end_json_call(take(ahead.size()));
        } else if (must_wait(ahead)) {
            return false;
        } else {
            held_ += take_text("<");
        }
        return true;
    }

    void end_json_call(std::string_view end_tag) {
        const std::string written = std::exchange(held_, {});
        const Json call = try_parse(written).value_or(nullptr);
        const Json& given = call["arguments"].is_null() ? call["parameters"] : call["arguments"];
        const Json arguments = given.is_null()     ? Json::Object()
                               : given.is_string() ? try_parse(given.string("")).value_or(nullptr)
                                                   : given;
        const auto is_known = [](const auto& member) {
            return member.first == "name" || member.first == "arguments" || member.first == "parameters";
        };
        if (call["name"].is_string() && call["name"] != "" && arguments.is_object() && call.object("").size() <= 2 &&
            std::ranges::all_of(call.object(""), is_known)) {
            emit(Kind::tool_call, call["name"].string(""));
            emit(Kind::tool_arguments, arguments.dump());
            enter_prose(State::answer);
        } else {
            state_ = State::answer;
            add_prose(prose_kind(), "<tool_call>" + written + std::string(end_tag));
        }
    }

    // Passes over all that closes something, however often the model writes it.
    bool read_call_end() {
        Lookahead ahead = look();
        std::string_view tag;
        if (ahead.words({"}"}) || (ahead.words({"</"}) && ahead.name_until('>', tag))) {
            take(ahead.size());
        } else if (must_wait(ahead)) {
            return false;
        } else {
            enter_prose(State::answer);
        }
        return true;
    }

    const bool doubts_;
    State state_ = State::start;
    std::string held_;  // a value whose type is still open, or a JSON call
    std::string function_;
    ParameterType parameter_;
    std::set<std::string, std::less<>> keys_;  // of the call's parameters so far
    JsonScanner scanner_;
};

}  // namespace

std::unique_ptr<ReplyParser> make_qwen_parser(std::string_view prompt, const Json::Array& tools) {
    return std::make_unique<QwenParser>(prompt, tools, true);
}

}  // namespace kerf
