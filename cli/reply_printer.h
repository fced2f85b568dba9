// Showing a reply's reasoning and answer as they come.
#pragma once

#include "cli/markdown/live_markdown.h"
#include "runtime/chat/reply_parser.h"

namespace kerf::cli {

struct ReplyDisplay {
    std::FILE* reasoning_stream = stderr;  // the answer goes to stdout
    bool renders = true;                   // Markdown, on a terminal; a pipe or a file gets the text as it is
    const Message* continued = nullptr;    // that the reply goes on with
};

// Each kind of text starts on a line of its own.
class ReplyPrinter {
public:
    explicit ReplyPrinter(const ReplyDisplay& display) : display_(display) {}

    void show(const ReplyEvent& event);

    // Shows what was held back, and ends the line.
    void finish();

private:
    using Clock = std::chrono::steady_clock;

    void begin(bool reasoning);
    void draw();
    std::FILE* stream() const { return in_reasoning_ ? display_.reasoning_stream : stdout; }

    ReplyDisplay display_;
    std::optional<LiveMarkdown> markdown_;
    Clock::time_point next_draw_;
    bool has_begun_ = false, in_reasoning_ = false, line_open_ = false;
};

}  // namespace kerf::cli
