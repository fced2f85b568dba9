// What the parsers of all reply formats share: looking ahead in a stream that may be cut anywhere.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/chat/formats/code_quotes.h"
#include "runtime/chat/reply_parser.h"

namespace kerf {

constexpr std::string_view kSpace = " \t\r\n";

// Where tags are single tokens, a '<' in any other token opens none. It is fed as a byte that UTF-8 does not have.
std::string quote_brackets(std::string_view text);
std::string unquote_brackets(std::string_view text);

// Tries markup against what has arrived so far.
class Lookahead {
public:
    explicit Lookahead(std::string_view text) : text_(text) {}

    // Each passes over what it matches. A failure passes over nothing.
    bool word(std::string_view expected);
    bool words(std::initializer_list<std::string_view> expected);  // each after any white space
    bool until(std::string_view end, std::string_view& before);
    bool name_until(char end, std::string_view& name);  // not empty, on one line, without markup or escapes
    bool up_to_any(std::string_view ends, std::string_view& before);  // not empty; the end is left

    // Whether any failure so far could have been a success with more text.
    bool starved() const { return starved_; }
    size_t size() const { return position_; }

private:
    std::string_view text_;
    size_t position_ = 0;
    bool starved_ = false;
};

// A format decides only on a lookahead that is not starved, and so decides the same wherever the stream is cut.
class StreamParser : public ReplyParser {
public:
    // Longer markup counts as text. This bounds both what is held back and how often it is read again.
    static constexpr size_t kMaxMarkup = 1024;

    explicit StreamParser(Json::Array tools) : tools_(std::move(tools)) {}

    std::vector<ReplyEvent> feed(std::string_view text) final;
    std::vector<ReplyEvent> finish() final;

protected:
    using Kind = ReplyEvent::Kind;

    // Takes some of `rest`, or changes state. False if it must wait for more.
    virtual bool step() = 0;

    // Gives up what the format holds, once the reply has ended.
    virtual void flush() = 0;

    const Json::Array& tools() const { return tools_; }
    bool is_declared(std::string_view function) const;

    std::string_view rest() const { return std::string_view(pending_).substr(taken_); }
    std::string_view take(size_t size);

    // Takes at least one byte, and stops before the next of the `openers` with which markup may begin.
    std::string_view take_text(std::string_view openers) { return take(rest().find_first_of(openers, 1)); }

    Lookahead look() const { return Lookahead(rest().substr(0, kMaxMarkup)); }
    bool must_wait(const Lookahead& ahead) const { return ahead.starved() && !ended_ && rest().size() < kMaxMarkup; }

    void emit(Kind kind, std::string_view text);

    // After markup: further reasoning or answer is set off from any before it by a blank line.
    void end_paragraph();

    // For formats in which white space around markup is part of it. White space waits to see whether markup follows.
    // After markup, blank lines go, but indentation stays.
    void add_prose(Kind kind, std::string_view text);
    void pass_markup();  // also ends the paragraph
    void flush_prose(Kind kind);
    bool after_markup() const { return after_markup_; }  // nothing but white space has come since

    // Whether the prose since the last markup has left a code span or fence open.
    bool is_quoted() const { return quotes_.is_open(); }

    // A call is in doubt where it may be only a draft or an example. Its text is held back, and it counts only if it is
    // whole and declared, and the reply ends with it or with further such calls. Otherwise it is prose of `kind`.
    struct CallTags {
        std::string_view open, close;
        std::string_view other_open;  // with which a further call may begin too
    };
    void begin_doubt(size_t size) { doubted_ = take(size); }
    bool in_doubt() const { return !doubted_.empty(); }
    bool read_doubted(Kind kind, const CallTags& tags);  // a step
    void release_doubted(Kind kind);
    // At the end of the reply. `trusting` is a new parser of the format that doubts nothing.
    void settle_doubted(Kind kind, ReplyParser&& trusting);

private:
    enum class Prose : uint8_t { none, open, ended };

    Json::Array tools_;
    std::string pending_;
    size_t taken_ = 0;
    bool ended_ = false;
    Prose reasoning_ = Prose::none, answer_ = Prose::none;
    bool after_markup_ = false;
    std::string space_;
    CodeQuotes quotes_;
    std::string doubted_;
    bool doubted_is_closed_ = false;
    std::vector<ReplyEvent> events_;
};

// `tools` is a list, perhaps empty.
std::unique_ptr<ReplyParser> make_qwen_parser(std::string_view prompt, const Json::Array& tools);
std::unique_ptr<ReplyParser> make_harmony_parser(std::string_view prompt, const Json::Array& tools);
std::unique_ptr<ReplyParser> make_gemma_parser(std::string_view prompt, const Json::Array& tools);
std::unique_ptr<ReplyParser> make_llama_parser(const Json::Array& tools);

}  // namespace kerf
