// Markdown on a terminal while it is still being written.
//
// More text can change how earlier text looks: an emphasis closes, or a column widens. So each draw lays out the open
// blocks again, and rewrites the rows from the first that differs. Rows that the cursor could no longer find are left
// as they are: those that have scrolled off the screen, and those that a resize may have folded.
#pragma once

#include "cli/markdown/layout.h"
#include "cli/terminal.h"

namespace kerf::cli {

// It begins at the start of a row. Nothing else may be written to the terminal until it has finished.
class LiveMarkdown {
public:
    // If the text goes on from `earlier` text, the last line of that is shown again.
    explicit LiveMarkdown(Look look, std::string earlier = {});

    void add(std::string_view text) { source_ += text; }

    // These return what to write to the terminal. The last ends with a line feed, unless there was nothing to show.
    std::string draw(ScreenSize size);
    std::string finish(ScreenSize size);

private:
    std::string redraw(std::string_view source, bool may_grow, ScreenSize size);
    void heed(ScreenSize size);
    std::string paint(std::vector<ScreenRow> rows);
    int height_of(std::span<const ScreenRow> rows) const;
    void leave_rows(size_t count);
    void forget_lines(int count);

    Look look_;
    std::string source_;           // from the first block that may still change
    Bookmark start_;               // of the live rows
    std::vector<ScreenRow> live_;  // the last on the screen, which may be rewritten
    int whole_lines_ = 0;          // of the source, when it was last drawn
    bool row_is_open_ = false;     // the cursor is at the end of the last row, and not below it
    ScreenSize size_;
};

}  // namespace kerf::cli
