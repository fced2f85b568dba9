#include "runtime/chat/formats/stream_parser.h"

#include <algorithm>
#include <utility>

#include "runtime/chat/formats/tool_arguments.h"
#include "runtime/chat/openai_messages.h"

namespace kerf {
namespace {

constexpr char kQuotedBracket = '\xff';

std::string replaced(std::string_view text, char from, char to) {
    std::string result(text);
    std::ranges::replace(result, from, to);
    return result;
}

}  // namespace

std::string quote_brackets(std::string_view text) { return replaced(text, '<', kQuotedBracket); }
std::string unquote_brackets(std::string_view text) { return replaced(text, kQuotedBracket, '<'); }

bool Lookahead::word(std::string_view expected) {
    const std::string_view rest = text_.substr(position_);
    if (rest.starts_with(expected)) {
        position_ += expected.size();
        return true;
    }
    starved_ = starved_ || expected.starts_with(rest);
    return false;
}

bool Lookahead::words(std::initializer_list<std::string_view> expected) {
    const size_t start = position_;
    for (const std::string_view each : expected) {
        position_ = std::min(text_.find_first_not_of(kSpace, position_), text_.size());
        if (word(each)) continue;
        position_ = start;
        return false;
    }
    return true;
}

bool Lookahead::until(std::string_view end, std::string_view& before) {
    const size_t found = text_.find(end, position_);
    starved_ = starved_ || found == text_.npos;
    if (found == text_.npos) return false;
    before = text_.substr(position_, found - position_);
    position_ = found + end.size();
    return true;
}

bool Lookahead::name_until(char end, std::string_view& name) {
    const size_t found = text_.find_first_of(std::string{end, '\n', '<', '\\'}, position_);
    starved_ = starved_ || found == text_.npos;
    return found != text_.npos && found > position_ && text_[found] == end && until({&end, 1}, name);
}

bool Lookahead::up_to_any(std::string_view ends, std::string_view& before) {
    const size_t found = text_.find_first_of(ends, position_);
    starved_ = starved_ || found == text_.npos;
    if (found == text_.npos || found == position_) return false;
    before = text_.substr(position_, found - position_);
    position_ = found;
    return true;
}

std::vector<ReplyEvent> StreamParser::feed(std::string_view text) {
    pending_ += text;
    while (!rest().empty() && step()) {
    }
    pending_.erase(0, std::exchange(taken_, 0));
    return std::exchange(events_, {});
}

std::vector<ReplyEvent> StreamParser::finish() {
    ended_ = true;
    events_ = feed("");
    flush();
    return std::exchange(events_, {});
}

bool StreamParser::is_declared(std::string_view function) const {
    return std::ranges::any_of(tools_,
                               [&](const Json& tool) { return function_of(tool)["name"].string("") == function; });
}

std::string_view StreamParser::take(size_t size) {
    const std::string_view part = rest().substr(0, size);
    taken_ += part.size();
    return part;
}

void StreamParser::emit(Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (events_.empty() || events_.back().kind != kind || kind == Kind::tool_call) events_.push_back({kind, ""});
    if (kind == Kind::reasoning || kind == Kind::answer)
        if (std::exchange(kind == Kind::answer ? answer_ : reasoning_, Prose::open) == Prose::ended)
            events_.back().text += "\n\n";
    events_.back().text += text;
}

void StreamParser::end_paragraph() {
    for (Prose* prose : {&reasoning_, &answer_})
        if (*prose == Prose::open) *prose = Prose::ended;
}

void StreamParser::add_prose(Kind kind, std::string_view text) {
    quotes_.pass(text);
    const size_t end = text.find_last_not_of(kSpace) + 1;
    if (end > 0) {
        space_ += text.substr(0, end);
        const bool first = std::exchange(after_markup_, false);
        space_.erase(0, first ? space_.rfind('\n', space_.find_first_not_of(kSpace)) + 1 : 0);
        emit(kind, space_);
        space_.clear();
    }
    space_ += text.substr(end);
}

void StreamParser::pass_markup() {
    space_.clear();
    after_markup_ = true;
    quotes_ = {};
    end_paragraph();
}

void StreamParser::flush_prose(Kind kind) {
    if (!after_markup_) emit(kind, space_);
    space_.clear();
}

bool StreamParser::read_doubted(Kind kind, const CallTags& tags) {
    Lookahead ahead = look();
    const bool opens = ahead.word(tags.open) || (doubted_is_closed_ && ahead.word(tags.other_open));
    if (doubted_is_closed_ ? opens : !opens && ahead.word(tags.close)) {
        doubted_ += take(ahead.size());
        doubted_is_closed_ = !opens;
    } else if (!opens && must_wait(ahead)) {
        return false;
    } else if (opens || (doubted_is_closed_ && kSpace.find(rest()[0]) == kSpace.npos)) {
        release_doubted(kind);
    } else {
        doubted_ += doubted_is_closed_ ? take(1) : take_text("<");
    }
    return true;
}

void StreamParser::release_doubted(Kind kind) {
    add_prose(kind, unquote_brackets(std::exchange(doubted_, {})));
    doubted_is_closed_ = false;
}

void StreamParser::settle_doubted(Kind kind, ReplyParser&& trusting) {
    Reply read;
    for (const ReplyEvent& event : trusting.feed(doubted_)) read.add(event);
    for (const ReplyEvent& event : trusting.finish()) read.add(event);
    const auto is_whole = [&](const Reply::ToolCall& call) {
        return is_declared(call.name) && try_parse(call.arguments);
    };
    if (!doubted_is_closed_ || !read.answer.empty() || !read.reasoning.empty() ||
        !std::ranges::all_of(read.tool_calls, is_whole))
        return release_doubted(kind);
    doubted_.clear();
    pass_markup();
    for (const Reply::ToolCall& call : read.tool_calls) {
        emit(Kind::tool_call, call.name);
        emit(Kind::tool_arguments, call.arguments);
    }
}

}  // namespace kerf
