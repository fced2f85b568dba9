// From a reply's tokens to its events: whole characters, parsed, and cut at a stop string.
#pragma once

#include "runtime/engine/request.h"
#include "runtime/text/text_stream.h"
#include "runtime/text/tokenizer.h"

namespace kerf {

class ReplyWriter {
public:
    // The tokenizer outlives it.
    ReplyWriter(const Tokenizer& tokenizer, std::unique_ptr<ReplyParser> parser, const GenerationOptions& options);

    const ReplyParser& parser() const { return *parser_; }

    // `drawn` is false for a token that was put in the model's mouth.
    void write(int token, bool drawn, std::vector<ReplyEvent>& events);

    // Whether the text itself has ended the reply. Later tokens are then left out.
    bool has_ended() const { return answer_.stopped() || (one_call_ && calls_ > 1); }
    const std::string& stop_found() const { return answer_.stop_found(); }

    // Gives the text that was held back, and the final reason for a reply that ended for `why`.
    Finish finish(Finish why, std::vector<ReplyEvent>& events);

private:
    void pass_on(std::vector<ReplyEvent> parsed, std::vector<ReplyEvent>& events);

    const Tokenizer& tokenizer_;
    std::unique_ptr<ReplyParser> parser_;
    TextStream characters_, answer_;  // before the parser and after it
    const bool one_call_;
    int calls_ = 0;
};

}  // namespace kerf
