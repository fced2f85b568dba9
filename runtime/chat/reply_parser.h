// Splits a model's reply, as it streams, into reasoning, answer and tool calls.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "runtime/chat/message.h"

namespace kerf {

enum class ReplyFormat : uint8_t {
    plain,    // everything is the answer
    qwen,     // <think> tags, and <tool_call> tags around XML or JSON
    harmony,  // GPT-OSS's messages on channels
    gemma,    // Gemma 4's thought channel, and calls in a syntax of its own
    llama,    // Llama 3's calls in bare JSON, and no reasoning
};

inline bool marks_reasoning(ReplyFormat format) { return format != ReplyFormat::plain && format != ReplyFormat::llama; }

struct ReplyEvent {
    enum class Kind : uint8_t {
        reasoning,
        answer,
        tool_call,       // a call begins; the text is the function's whole name
        tool_arguments,  // more of the JSON text of the latest call's arguments
    };
    Kind kind;
    std::string text;  // never empty; whole UTF-8 characters if the parser was fed such
};

// What a prompt has settled about its reply.
struct ReplyForm {
    enum class Opening : uint8_t {
        undecided,  // the model may reason first
        reasoning,  // the prompt has opened the reasoning
        answer,     // it has closed the reasoning
        elsewhere,  // it does not end where a new reply begins
    };

    ReplyFormat format = ReplyFormat::plain;
    Json::Array tools;
    bool calls_in_xml = false;  // of Qwen's two forms, which the parser both reads, the template shows this one
    Opening opening = Opening::undecided;
};

// No reply makes a parser throw. Markup and the white space around it are removed; whatever does not parse as markup
// stays text. Joined by kind, the events are the same wherever the stream is cut.
class ReplyParser {
public:
    // The end of `prompt` tells whether the reasoning is already open. Calls are parsed only if there are `tools`,
    // whose schemas give the arguments their types.
    static std::unique_ptr<ReplyParser> create(ReplyFormat format, std::string_view prompt, const Json& tools);
    static std::unique_ptr<ReplyParser> create(ReplyForm form, std::string_view prompt);
    virtual ~ReplyParser() = default;

    const ReplyForm& form() const { return form_; }

    // Takes more of the reply, with special tokens spelled out. The stop token that ends the reply is not fed.
    virtual std::vector<ReplyEvent> feed(std::string_view text) = 0;

    // The same for the text of a single token, which lets a format tell its special tokens from a quotation of them.
    virtual std::vector<ReplyEvent> feed_token(std::string_view text) { return feed(text); }

    // Ends the reply, and gives what was held back in case it became markup.
    virtual std::vector<ReplyEvent> finish() = 0;

    virtual bool in_reasoning() const = 0;

    // The text that ends the reasoning and begins the answer. When a thinking budget is spent, encode it with special
    // tokens recognised, and give it to both the model and this parser.
    virtual std::string_view reasoning_end() const = 0;

private:
    ReplyForm form_;
};

// A reply's events, gathered.
struct Reply {
    struct ToolCall {
        std::string name;
        std::string arguments;  // JSON text, unless the model broke off or wrote something else

        Json arguments_object() const;  // see read_arguments
        bool operator==(const ToolCall&) const = default;
    };
    std::string reasoning, answer;
    std::vector<ToolCall> tool_calls;

    void add(const ReplyEvent& event);

    // As the assistant's message. Its calls have no ids.
    Message message() const;

    bool operator==(const Reply&) const = default;
};

}  // namespace kerf
