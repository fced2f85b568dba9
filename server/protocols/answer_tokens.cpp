#include "server/protocols/answer_tokens.h"

namespace kerf::server {

void AnswerTokens::add(TokenLogprobs token, std::string_view bytes) {
    const size_t begin = matched_ + unmatched_.size();
    pending_.push_back({.token = std::move(token), .begin = begin, .end = begin + bytes.size()});
    unmatched_ += bytes;
}

void AnswerTokens::take(const ReplyEvent& event, std::vector<TokenLogprobs>& answer) {
    // Text that goes on comes first, before what is held back. Text that follows markup comes last.
    const size_t at = in_answer_ && unmatched_.starts_with(event.text) ? 0 : unmatched_.rfind(event.text);
    in_answer_ = event.kind == ReplyEvent::Kind::answer;

    // What the parser has rewritten, such as arguments or bytes that form no character, stands for all of them.
    const bool found = at != std::string::npos;
    const size_t begin = matched_ + (found ? at : 0), size = found ? at + event.text.size() : unmatched_.size();
    matched_ += size;
    unmatched_.erase(0, size);
    for (; !pending_.empty() && pending_.front().begin < matched_; pending_.pop_front())
        if (in_answer_ && pending_.front().end > begin) answer.push_back(std::move(pending_.front().token));
}

}  // namespace kerf::server
