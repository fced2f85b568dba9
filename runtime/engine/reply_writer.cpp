#include "runtime/engine/reply_writer.h"

namespace kerf {
namespace {

void append_answer(std::vector<ReplyEvent>& events, std::string text) {
    if (!text.empty()) events.push_back({ReplyEvent::Kind::answer, std::move(text)});
}

}  // namespace

ReplyWriter::ReplyWriter(const Tokenizer& tokenizer, std::unique_ptr<ReplyParser> parser,
                         const GenerationOptions& options)
    : tokenizer_(tokenizer), parser_(std::move(parser)), answer_(options.stop), one_call_(options.one_call) {}

void ReplyWriter::write(int token, bool drawn, std::vector<ReplyEvent>& events) {
    const std::string characters = characters_.push(tokenizer_.bytes(token));
    pass_on(drawn ? parser_->feed_token(characters) : parser_->feed(characters), events);
}

void ReplyWriter::pass_on(std::vector<ReplyEvent> parsed, std::vector<ReplyEvent>& events) {
    for (ReplyEvent& event : parsed) {
        if (has_ended()) return;
        const bool is_answer = event.kind == ReplyEvent::Kind::answer;
        append_answer(events, is_answer ? answer_.push(event.text) : answer_.flush());
        if (event.kind == ReplyEvent::Kind::tool_call) ++calls_;
        if (!is_answer && !has_ended()) events.push_back(std::move(event));
    }
}

Finish ReplyWriter::finish(Finish why, std::vector<ReplyEvent>& events) {
    pass_on(parser_->feed(characters_.flush()), events);
    pass_on(parser_->finish(), events);
    append_answer(events, answer_.flush());
    if (answer_.stopped()) return Finish::stop;
    return has_ended() || (why == Finish::stop && calls_ > 0) ? Finish::tool_calls : why;
}

}  // namespace kerf
