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

struct Header {
    bool is_analysis = false;
    bool is_only_markup = true;
    std::string recipient;

    // Words are parted by white space and by tags. They may come in any order.
    explicit Header(std::string_view text) {
        constexpr std::string_view known[] = {kStart,     kChannel,     "<|constrain|>", "assistant",
                                              "analysis", "commentary", "final",         "json"};
        while (!text.empty()) {
            const size_t size = text[0] == '<' ? std::min(text.find('>'), text.size() - 1) + 1
                                               : std::max<size_t>(text.find_first_of(" \t\r\n<"), 1);
            const std::string_view word = text.substr(0, size);
            text.remove_prefix(word.size());
            if (word == "analysis") is_analysis = true;
            if (word.starts_with("to=")) {
                if (word != "to=assistant") recipient = word.substr(3);
            } else if (kSpace.find(word[0]) == kSpace.npos) {
                is_only_markup = is_only_markup && std::ranges::any_of(known, [&](std::string_view whole) {
                                     return text.empty() ? whole.starts_with(word) : whole == word;
                                 });
            }
        }
    }
};

class HarmonyParser : public StreamParser {
public:
    HarmonyParser(std::string_view prompt, bool has_tools) : has_tools_(has_tools) {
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
        return has_tools_ && analyses_ < 2 ? "<|end|><|start|>assistant"
                                           : "<|end|><|start|>assistant<|channel|>final<|message|>";
    }

private:
    bool step() override { return in_header_ ? read_header() : read_body(); }
    void flush() override {}

    void emit_unquoted(Kind kind, std::string_view text) { emit(kind, unquote_brackets(text)); }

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
        constexpr std::string_view prefix = "functions.";
        const std::string name = header.recipient.substr(header.recipient.starts_with(prefix) ? prefix.size() : 0);
        if (has_tools_ && !name.empty()) {
            emit_unquoted(Kind::tool_call, name);
            kind_ = Kind::tool_arguments;
        } else if (!header.recipient.empty()) {
            emit_unquoted(kind_, "to=" + header.recipient + " ");
        }
    }

    bool read_body() {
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

    bool has_tools_;
    bool in_header_ = true;
    int analyses_ = 0;
    Kind kind_ = Kind::answer;
};

}  // namespace

std::unique_ptr<ReplyParser> make_harmony_parser(std::string_view prompt, bool has_tools) {
    return std::make_unique<HarmonyParser>(prompt, has_tools);
}

}  // namespace kerf
