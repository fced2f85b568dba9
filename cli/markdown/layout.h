// From Markdown to the rows of a terminal. cmark-gfm parses it.
//
// The layout follows the source line by line: breaks, blank lines and the numbers of a list stay as the model wrote
// them. So a row can name the line that it shows, and a later layout of a longer source can go on from there.
#pragma once

#include "cli/markdown/glyphs.h"

namespace kerf::cli {

struct ScreenRow {
    int line = 0;            // of the source, from 1
    Glyphs glyphs;           // code is not wrapped, so that it can be copied, and may be wider than the terminal
    size_t margin = 0;       // the glyphs before the text: indentation, bullets and the bars of quotations
    bool is_tabled = false;  // the line's cells stand side by side, so its rows cannot be laid out apart
};

// A place in the source.
struct Bookmark {
    int line = 1;
    Glyphs shown;  // of that line's text, before the place
};

struct MarkdownLayout {
    std::vector<ScreenRow> rows;
    int settled_lines = 0;  // the first so many neither change when the source grows, nor bear on those after them
};

struct Look {
    bool styled = true;  // if not, the marks of headings, emphasis and code stay in the text
    Style base = 0;      // of every glyph
};

// The rows from `start` on, for a terminal of that many columns. If the source `may_grow`, a row of a table waits for
// the end of its line.
MarkdownLayout lay_out(std::string_view source, bool may_grow, const Bookmark& start, int columns, Look look);

}  // namespace kerf::cli
