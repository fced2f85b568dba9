// Gemma 4's replies: reasoning on a channel, then the answer, then calls. Their arguments are like JSON, but keys are
// bare, and a string stands between two delimiters with nothing escaped.
//
//   <|channel>thought\nREASONING<channel|>ANSWER<|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>,KEY:[1,true]}<tool_call|>
#include <algorithm>
#include <utility>

#include "runtime/chat/formats/stream_parser.h"
#include "runtime/chat/formats/tool_arguments.h"

namespace kerf {
namespace {

constexpr std::string_view kThought = "<|channel>", kThoughtEnd = "<channel|>";
constexpr std::string_view kCall = "<|tool_call>", kCallEnd = "<tool_call|>", kDelimiter = "<|\"|>";
constexpr std::string_view kTags[] = {kThought, kThoughtEnd, kCall, kCallEnd, kDelimiter};

std::string_view without_end_space(std::string_view text) { return text.substr(0, text.find_last_not_of(kSpace) + 1); }

class GemmaParser : public StreamParser {
public:
    // Unless it `doubts`, it takes a call for one also within a code fence.
    GemmaParser(std::string_view prompt, Json::Array tools, bool doubts)
        : StreamParser(std::move(tools)), doubts_(doubts) {
        if (without_end_space(prompt).ends_with("<|channel>thought")) enter(State::reasoning, 0);
    }

    std::vector<ReplyEvent> feed_token(std::string_view text) override {
        const bool has_tag = std::ranges::any_of(kTags, [&](auto tag) { return text.find(tag) != text.npos; });
        return has_tag ? feed(text) : feed(quote_brackets(text));
    }

    bool in_reasoning() const override { return state_ == State::reasoning; }
    std::string_view reasoning_end() const override { return kThoughtEnd; }

private:
    enum class State : uint8_t {
        answer,
        reasoning,
        item,         // of an object or a list, or else its end
        value,        // after a key
        after_value,  // a comma, or the end of an object or a list
        string,       // between delimiters
        json_string,  // between quotes, which the model sometimes writes instead
        call_end,
    };

    bool step() override {
        switch (state_) {
            case State::answer:
            case State::reasoning: return read_prose();
            case State::string: return read_string();
            case State::json_string: return read_json_string();
            case State::call_end: return read_call_end();
            default: return read_structure();
        }
    }

    void flush() override {
        if (in_doubt()) settle_doubted(prose_kind(), GemmaParser("", tools(), false));
        flush_prose(prose_kind());
    }

    Kind prose_kind() const { return in_reasoning() ? Kind::reasoning : Kind::answer; }

    bool enter(State state, size_t markup_size) {
        take(markup_size);
        pass_markup();
        state_ = state;
        return true;
    }

    // Takes `size` bytes of a call's arguments, which say what `json` says.
    bool translate(size_t size, std::string_view json, State next) {
        take(size);
        emit(Kind::tool_arguments, json);
        state_ = next;
        return true;
    }

    bool read_prose() {
        Lookahead ahead = look();
        if (in_doubt() && !ahead.word(kThoughtEnd))
            return !must_wait(ahead) &&
                   read_doubted(prose_kind(), {.open = kCall, .close = kCallEnd, .other_open = kCall});
        if (in_doubt()) {
            release_doubted(prose_kind());
            return true;
        }
        if (ahead.word(kThought)) {
            if (ahead.word("thought")) ahead.word("\n");
            return !must_wait(ahead) && enter(State::reasoning, ahead.size());
        }
        if (ahead.word(kThoughtEnd)) return enter(State::answer, ahead.size());
        if (!tools().empty() && ahead.word(kCall)) {
            if (doubts_ && is_quoted()) {
                begin_doubt(ahead.size());  // the model may have forgotten to close its fence
                return true;
            }
            if (in_reasoning()) return enter(State::answer, 0);  // the model has left the channel open
            std::string_view name;
            if (ahead.words({"call:", ""}) && ahead.name_until('{', name)) {
                function_ = unquote_brackets(without_end_space(name));
                emit(Kind::tool_call, function_);
                enter(State::item, ahead.size() - 1);
                return open_brackets();
            }
        }
        if (must_wait(ahead)) return false;
        add_prose(prose_kind(), unquote_brackets(take_text("<")));
        return true;
    }

    bool open_brackets() {
        closers_ += rest()[0] == '{' ? '}' : ']';
        separator_ = "";
        type_ = {};
        return translate(1, rest().substr(0, 1), State::item);
    }

    bool read_structure() {
        const char next = rest()[0];
        if (kSpace.find(next) != kSpace.npos) return translate(1, "", state_);
        if (state_ == State::value) return read_value();
        if (next == closers_.back()) {
            closers_.pop_back();
            return translate(1, {&next, 1}, closers_.empty() ? State::call_end : State::after_value);
        }
        if (state_ == State::after_value) {
            separator_ = ", ";
            return next == ',' ? translate(1, "", State::item) : give_up(look());
        }
        return closers_.back() == '}' ? read_key() : translate(0, separator_, State::value);
    }

    bool read_key() {
        Lookahead ahead = look();
        std::string_view key;
        bool found = false;
        if (ahead.word(kDelimiter)) {
            found = ahead.until(kDelimiter, key);
        } else if (ahead.word("\"")) {
            found = ahead.until("\"", key);
        } else {
            found = ahead.up_to_any(":{}<", key);
            key = without_end_space(key);
        }
        if (!found || !ahead.words({":"})) return give_up(ahead);
        const std::string json = std::string(separator_) + Json(unquote_brackets(key)).dump() + ": ";
        if (closers_.size() == 1) type_ = {tools(), function_, unquote_brackets(key)};
        return translate(ahead.size(), json, State::value);
    }

    bool read_value() {
        if (rest()[0] == '{' || rest()[0] == '[') return open_brackets();
        Lookahead ahead = look();
        if (ahead.word(kDelimiter)) return translate(ahead.size(), "\"", State::string);
        if (ahead.word("\"")) {
            scanner_.pass('"');
            return translate(1, "\"", State::json_string);
        }
        std::string_view word;
        if (!ahead.up_to_any(",}]<", word)) return give_up(ahead);
        const std::string written = unquote_brackets(without_end_space(word));
        const std::string json = written == "null" || written == "None" ? "null" : type_.to_json(written);
        if (json.starts_with('"')) {
            Lookahead further = look();
            if (passes_unopened_string(further)) return translate(0, "\"", State::string);
            if (must_wait(further)) return false;
        }
        return translate(ahead.size(), json, State::after_value);
    }

    // Whether the next delimiter closes a string whose opening one the model has left out.
    static bool passes_unopened_string(Lookahead& ahead) {
        std::string_view value;
        if (!ahead.until(kDelimiter, value) || value.find(kCallEnd) != value.npos) return false;
        const bool opens_another = std::string_view(":,[{").find(without_end_space(value).back()) != value.npos;
        return !opens_another && (ahead.words({","}) || ahead.words({"}"}) || ahead.words({"]"}));
    }

    bool read_string() {
        Lookahead ahead = look();
        if (ahead.word(kDelimiter)) return translate(ahead.size(), "\"", State::after_value);
        if (must_wait(ahead)) return false;
        emit(Kind::tool_arguments, json_escaped(unquote_brackets(take_text("<"))));
        return true;
    }

    bool read_json_string() {
        const std::string byte = unquote_brackets(rest().substr(0, 1));
        scanner_.pass(byte[0]);
        return translate(1, static_cast<uint8_t>(byte[0]) < ' ' ? json_escaped(byte) : byte,
                         scanner_.in_string() ? State::json_string : State::after_value);
    }

    // The arguments stay unclosed, so that nobody takes half of them for the whole. What follows is text, unless the
    // reply has broken off within it.
    bool give_up(const Lookahead& ahead) {
        if (must_wait(ahead)) return false;
        closers_.clear();
        if (!ahead.starved() || rest().size() >= kMaxMarkup) return enter(State::call_end, 0);
        return translate(rest().size(), '"' + json_escaped(unquote_brackets(rest())), State::call_end);
    }

    bool read_call_end() {
        Lookahead ahead = look();
        ahead.words({kCallEnd});
        return !must_wait(ahead) && enter(State::answer, ahead.size());
    }

    const bool doubts_;
    State state_ = State::answer;
    std::string closers_;         // of the objects and lists that are open, innermost last
    std::string_view separator_;  // goes before the next item, if one comes
    std::string function_;
    ParameterType type_;  // of the value that comes next, if that is a parameter of the function
    JsonScanner scanner_;
};

}  // namespace

std::unique_ptr<ReplyParser> make_gemma_parser(std::string_view prompt, const Json::Array& tools) {
    return std::make_unique<GemmaParser>(prompt, tools, true);
}

}  // namespace kerf
