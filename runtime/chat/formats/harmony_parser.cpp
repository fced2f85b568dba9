// GPT-OSS's replies: several messages, each on a channel. The prompt has opened the first.
//
//   <|channel|>analysis<|message|>REASONING<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS<|call|>
//   <|start|>assistant<|channel|>final<|message|>ANSWER<|return|>
#include <algorithm>

#include "runtime/chat/formats/stream_parser.h"

namespace kerf {
namespace {

constexpr std::string_view kStart = "<|start|>", kChannel = "<|channel|>", kMessage = "<|message|>";

constexpr std::string_view kFunctions = "functions.";

// The words of a header are parted by white space and by tags. Each character of white space is a word.
std::string_view take_word(std::string_view& text) {
    const size_t size = text[0] == '<' ? std::min(text.find('>'), text.size() - 1) + 1
                                       : std::max<size_t>(text.find_first_of(" \t\r\n<{"), 1);
    const std::string_view word = text.substr(0, size);
    text.remove_prefix(word.size());
    return word;
}

bool is_space(std::string_view word) { return kSpace.find(word[0]) != kSpace.npos; }
bool is_channel(std::string_view word) { return word == "analysis" || word == "commentary" || word == "final"; }
bool is_recipient(std::string_view word) { return word.starts_with("to=") || word.starts_with(kFunctions); }

struct Header {
    bool is_analysis = false, is_final = false;
    bool is_only_markup = true;
    std::string recipient;

    // Its words may come in any order.
    explicit Header(std::string_view text) {
        constexpr std::string_view known[] = {kStart,     kChannel,     "<|constrain|>", "assistant",
                                              "analysis", "commentary", "final",         "json"};
        for (std::string_view previous; !text.empty();) {
            const std::string_view word = take_word(text);
            if (word.starts_with("analysis")) is_analysis = true;
            if (word == "final") is_final = true;
            if (word.starts_with("to=")) {
                if (word != "to=assistant") recipient = word.substr(3);
            } else if (word.starts_with(kFunctions) && previous != kStart) {  // there it would be the author
                recipient = word;
            } else if (!is_space(word)) {
                is_only_markup = is_only_markup && std::ranges::any_of(known, [&](std::string_view whole) {
                                     return text.empty() ? whole.starts_with(word) : whole == word;
                                 });
            }
            previous = word;
        }
    }
};

// The size of a header whose <|message|> the model has left out. It is 0 unless the header names a channel.
size_t unfinished_header_size(std::string_view text) {
    bool has_channel = false, has_recipient = false;
    std::string_view rest = text, after = text;
    while (!after.empty()) {
        const std::string_view word = take_word(after);
        const bool belongs =
            is_space(word) || (!has_recipient && is_recipient(word)) ||
            (has_channel ? has_recipient && (word == "<|constrain|>" || word == "json")
                         : word == kStart || word == "assistant" || word == kChannel || is_channel(word));
        if (!belongs) break;
        has_channel = has_channel || is_channel(word);
        has_recipient = has_recipient || is_recipient(word);
        rest = after;
    }
    const size_t size = text.size() - rest.size();
    return has_channel && size < StreamParser::kMaxMarkup ? size : 0;
}

class HarmonyParser : public StreamParser {
public:
    HarmonyParser(std::string_view prompt, Json::Array tools) : StreamParser(std::move(tools)) {
        // A prompt may have chosen the channel already.
        const size_t start = prompt.rfind(kStart);
        if (prompt.ends_with(kMessage) && start != prompt.npos) begin_body(Header(prompt.substr(start)));
    }

    std::vector<ReplyEvent> feed_token(std::string_view text) override {
        if (text.find("|>", text.find("<|")) != text.npos) return feed(text);
        return feed(quote_brackets(text));
    }

    bool in_reasoning() const override { return !in_header_ && kind_ == Kind::reasoning; }

    // With tools, the model must stay free to call one, unless it has used that freedom to reason again.
    std::string_view reasoning_end() const override {
        return !tools().empty() && analyses_ < 2 ? "<|end|><|start|>assistant"
                                                 : "<|end|><|start|>assistant<|channel|>final<|message|>";
    }

private:
    bool step() override { return in_header_ ? read_header() : read_body(); }
    void flush() override {}

    void emit_unquoted(Kind kind, std::string_view text) {
        if (is_final_) quotes_.pass(text);
        emit(kind, unquote_brackets(text));
    }

    bool read_header() {
        Lookahead ahead = look();
        std::string_view text;
        const bool opened = ahead.words({kStart}) || ahead.words({kChannel}) || ahead.words({"to="});
        const bool whole = opened && (ahead = look()).until(kMessage, text);
        if (must_wait(ahead)) return false;
        // With an end in between, the model has left out this message's tag, and the one found is the next one's.
        if (whole && text.find("<|end|>") == text.npos) {
            begin_body(Header(text));
            take(ahead.size());
        } else if (opened && !whole && rest().size() < kMaxMarkup && Header(rest()).is_only_markup) {
            take(rest().size());  // the reply broke off within a header
        } else if (const size_t size = opened ? unfinished_header_size(rest().substr(0, kMaxMarkup)) : 0) {
            begin_body(Header(take(size)));
        } else {
            begin_body(Header(""));
            emit_unquoted(kind_, take_text("<"));
        }
        return true;
    }

    void begin_body(const Header& header) {
        in_header_ = false;
        analyses_ += header.is_analysis;
        kind_ = header.is_analysis ? Kind::reasoning : Kind::answer;
        is_final_ = header.is_final && header.recipient.empty();
        quotes_ = {};
        const bool is_function = header.recipient.starts_with(kFunctions);
        const std::string name = header.recipient.substr(is_function ? kFunctions.size() : 0);
        // The model also knows tools that are built into OpenAI's own service, and that a client cannot run.
        const bool is_built_in =
            !is_function && (name == "python" || name.starts_with("browser.")) && !is_declared(name);
        if (is_built_in) kind_ = Kind::reasoning;
        if (!tools().empty() && !name.empty() && !is_built_in) {
            emit_unquoted(Kind::tool_call, name);
            kind_ = Kind::tool_arguments;
        } else if (!header.recipient.empty()) {
            emit_unquoted(kind_, "to=" + header.recipient + " ");
        }
    }

    bool read_body() {
        // No message follows the final one, so a tag within its code is only shown.
        if (quotes_.is_open()) {
            emit_unquoted(kind_, take_text("<"));
            return true;
        }
        Lookahead ahead = look();
        const bool ends = ahead.word("<|end|>") || ahead.word("<|return|>") || ahead.word("<|call|>");
        if (ends || ahead.word(kStart) || ahead.word(kChannel)) {
            if (ends) take(ahead.size());
            in_header_ = true;
            end_paragraph();
        } else if (must_wait(ahead)) {
            return false;
        } else {
            emit_unquoted(kind_, take_text("<"));
        }
        return true;
    }

    bool in_header_ = true;
    bool is_final_ = false;
    CodeQuotes quotes_;  // of the final message
    int analyses_ = 0;
    Kind kind_ = Kind::answer;
};

}  // namespace

std::unique_ptr<ReplyParser> make_harmony_parser(std::string_view prompt, const Json::Array& tools) {
    return std::make_unique<HarmonyParser>(prompt, tools);
}

}  // namespace kerf
