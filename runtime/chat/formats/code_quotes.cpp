#include "runtime/chat/formats/code_quotes.h"

#include <utility>

namespace kerf {
namespace {

constexpr size_t kFenceLength = 3;

}  // namespace

void CodeQuotes::pass(std::string_view prose) {
    for (const char byte : prose) pass(byte);
}

bool CodeQuotes::is_open() const {
    CodeQuotes then = *this;
    then.pass('<');
    return then.opener_.length > 0;
}

void CodeQuotes::pass(char byte) {
    if (run_.length > 0 && byte != run_.mark) end_run(byte);
    if (byte == '`' || byte == '~') {
        if (run_.length == 0) run_ = {.mark = byte, .starts_line = line_is_blank_};
        ++run_.length;
    }
    if (byte == '\n') end_line();
    if (byte == ' ') space_since_opener_ = true;
    line_is_blank_ = byte == '\n' || (line_is_blank_ && (byte == ' ' || byte == '\t'));
}

void CodeQuotes::end_run(char next) {
    const Run run = std::exchange(run_, {});
    if (opener_.length == 0) {
        if (run.mark == '`' || (run.starts_line && run.length == kFenceLength)) opener_ = run;
        space_since_opener_ = false;
        return;
    }
    const bool closes =
        in_fence_ ? run.length >= opener_.length && (run.starts_line || next == '\n') : run.length == opener_.length;
    if (closes && run.mark == opener_.mark) {
        opener_ = {};
        in_fence_ = false;
    }
}

// A span ends with its line, unless its opener turns out to be that of a fence.
void CodeQuotes::end_line() {
    in_fence_ = in_fence_ || (opener_.length >= kFenceLength && (opener_.starts_line || !space_since_opener_));
    if (!in_fence_) opener_ = {};
}

}  // namespace kerf
