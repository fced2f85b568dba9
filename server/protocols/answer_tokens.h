// Which of a reply's tokens spell its answer, and not its reasoning, calls, markup or stop string.
#pragma once

#include <deque>

#include "runtime/chat/reply_parser.h"
#include "runtime/engine/logprobs.h"

namespace kerf::server {

// The parser holds text back and drops markup, so each event is looked for in the bytes of the tokens before it.
class AnswerTokens {
public:
    void add(TokenLogprobs token, std::string_view bytes);

    // Takes each event, after the tokens that brought it. Appends those of them that have a byte in the answer.
    void take(const ReplyEvent& event, std::vector<TokenLogprobs>& answer);

private:
    struct Pending {
        TokenLogprobs token;
        size_t begin, end;  // among all bytes of the reply
    };

    std::deque<Pending> pending_;
    std::string unmatched_;  // the bytes after the latest event's
    size_t matched_ = 0;     // the bytes before those
    bool in_answer_ = false;
};

}  // namespace kerf::server
