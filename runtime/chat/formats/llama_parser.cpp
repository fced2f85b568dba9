// Llama 3's replies: an answer, or else calls as bare JSON. Only a declared name tells a call from an answer in JSON.
//
//   [<|python_tag|>]{"name": "NAME", "parameters": {...}}[; {"name": ...}]
#include "runtime/chat/formats/stream_parser.h"
#include "runtime/chat/formats/tool_arguments.h"

namespace kerf {
namespace {

constexpr std::string_view kPythonTag = "<|python_tag|>";

class LlamaParser : public StreamParser {
public:
    using StreamParser::StreamParser;

    bool in_reasoning() const override { return false; }
    std::string_view reasoning_end() const override { return ""; }

private:
    enum class State : uint8_t {
        start,  // of the reply, or after a call
        answer,
        arguments,
        call_end,
    };

    bool step() override {
        if (state_ == State::arguments) return read_arguments();
        return state_ == State::call_end ? read_call_end() : read_answer();
    }

    void flush() override { flush_prose(Kind::answer); }

    // Up to and with the brace that opens the arguments.
    bool passes_call_head(Lookahead& ahead, std::string_view& name) const {
        const bool tagged = state_ == State::start ? ahead.words({kPythonTag}) : ahead.word(kPythonTag);
        if (state_ != State::start && (!tagged || is_quoted())) return false;
        if (!ahead.words({"{"})) return false;
        ahead.words({"\"type\"", ":", "\"function\"", ","});
        return ahead.words({"\"name\"", ":", "\""}) && ahead.name_until('"', name) && is_declared(name) &&
               (ahead.words({",", "\"parameters\"", ":", "{"}) || ahead.words({",", "\"arguments\"", ":", "{"}));
    }

    bool read_answer() {
        Lookahead ahead = look();
        std::string_view name;
        if (!tools().empty() && passes_call_head(ahead, name)) {
            emit(Kind::tool_call, name);
            take(ahead.size() - 1);
            pass_markup();
            state_ = State::arguments;
            return true;
        }
        if (must_wait(ahead)) return false;
        state_ = State::answer;
        add_prose(Kind::answer, take_text("<"));
        return true;
    }

    bool read_arguments() {
        scanner_.pass(rest()[0]);
        emit(Kind::tool_arguments, take(1));
        if (!scanner_.in_brackets()) state_ = State::call_end;
        return true;
    }

    bool read_call_end() {
        Lookahead ahead = look();
        ahead.words({"}"});
        if (!ahead.words({";"})) ahead.words({","});
        if (must_wait(ahead)) return false;
        take(ahead.size());
        state_ = State::start;
        return true;
    }

    State state_ = State::start;
    JsonScanner scanner_;
};

}  // namespace

std::unique_ptr<ReplyParser> make_llama_parser(const Json::Array& tools) {
    return std::make_unique<LlamaParser>(tools);
}

}  // namespace kerf
