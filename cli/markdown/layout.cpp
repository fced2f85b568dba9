#include "cli/markdown/layout.h"

#include <cmark-gfm-core-extensions.h>

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "base/text.h"
#include "cli/markdown/syntax_tree.h"
#include "cli/markdown/table.h"

namespace kerf::cli {
namespace {

constexpr int kNarrowestText = 10, kWidestRule = 80;
constexpr size_t kWidestMargin = 60;  // blocks that nest deeper are shown as their source

// `text` without what is on the screen. That may have had marks which the end of an emphasis has since removed.
std::span<const Glyph> without_shown(std::span<const Glyph> text, const Glyphs& shown) {
    const auto trimmed = [](std::span<const Glyph> glyphs) {
        while (!glyphs.empty() && glyphs.front().code == ' ') glyphs = glyphs.subspan(1);
        return glyphs;
    };
    for (const Glyph& glyph : shown)
        if (const auto rest = trimmed(text); !rest.empty() && rest.front().code == glyph.code) text = rest.subspan(1);
    return trimmed(text);
}

// GitHub's dialect drops the cells that a row has too many, as when code in it has a bar.
bool has_excess_cells(std::string_view row, size_t columns) {
    row = ascii::trim(row.substr(std::min(row.find_first_not_of("> "), row.size())));
    size_t cells = 1;
    for (size_t i = 1; i + 1 < row.size(); ++i) cells += row[i] == '|' && row[i - 1] != '\\';
    return cells > columns;
}

class Typesetter {
public:
    Typesetter(const SyntaxTree& tree, bool may_grow, const Bookmark& start, int columns, Look look)
        : tree_(tree), whole_lines_(tree.line_count() - may_grow), start_(start), columns_(columns), look_(look) {}

    MarkdownLayout layout() && {
        for (cmark_node* node = cmark_node_first_child(tree_.root()); node; node = cmark_node_next(node)) {
            begin(node);
            if (line_ <= whole_lines_) layout_.settled_lines = line_ - 1;
            block(node);
        }
        return std::move(layout_);
    }

private:
    enum class Kind : uint8_t { prose, code, table };

    bool is_blank(int line) const { return tree_.line(line).find_first_not_of(" \t>") == std::string_view::npos; }

    // Terminals disagree about the width of some emoji, so the last column stays free.
    int room() const { return std::max(columns_ - 1 - columns_of(margin_), kNarrowestText); }

    // Moves to a block's first line. The parser's is too low for a table that follows a paragraph, and for that
    // paragraph.
    void begin(cmark_node* node) {
        int first = std::max(cmark_node_get_start_line(node), line_);
        if (cmark_node_get_start_line(node) == 0)
            while (first < tree_.line_count() && is_blank(first)) ++first;
        if (first > line_ && line_ > 1 && is_blank(first - 1)) {
            line_ = first - 1;
            add_row({}, Kind::prose);
        }
        line_ = first;
    }

    void block(cmark_node* node) {
        if (margin_.size() > kWidestMargin) return source_up_to(cmark_node_get_end_line(node));
        switch (cmark_node_get_type(node)) {
            case CMARK_NODE_PARAGRAPH: return prose(text_of(node, 0, look_.styled));
            case CMARK_NODE_HEADING: return heading(node);
            case CMARK_NODE_CODE_BLOCK: return code_block(node);
            case CMARK_NODE_HTML_BLOCK: return verbatim(cmark_node_get_literal(node), 0);
            case CMARK_NODE_THEMATIC_BREAK: return add_line(Glyphs(std::min(room(), kWidestRule), {U'─', kDim}));
            case CMARK_NODE_LIST: return indented(node, {}, {});
            case CMARK_NODE_BLOCK_QUOTE: return indented(node, glyphs_of("│ ", kDim), glyphs_of("│ ", kDim));
            case CMARK_NODE_ITEM: return item(node);
            default: return is_named(node, "table") ? table(node) : source_up_to(cmark_node_get_end_line(node));
        }
    }

    void indented(cmark_node* node, const Glyphs& first, const Glyphs& others) {
        const size_t outer = margin_.size();
        append(next_margin_, first);
        append(margin_, others);
        if (!cmark_node_first_child(node)) add_line({});
        for (cmark_node* child = cmark_node_first_child(node); child; child = cmark_node_next(child)) {
            begin(child);
            block(child);
        }
        next_margin_.resize(outer);
        margin_.resize(outer);
    }

    void item(cmark_node* node) {
        std::string_view source = tree_.line(line_);
        source.remove_prefix(std::min<size_t>(std::max(cmark_node_get_start_column(node) - 1, 0), source.size()));
        const bool is_numbered = cmark_node_get_list_type(cmark_node_parent(node)) == CMARK_ORDERED_LIST;
        const std::string_view number = ascii::trim(source.substr(0, source.find_first_of(".)") + 1));
        const Glyphs marker = glyphs_of(text("{} ", is_numbered ? number : "•"));
        indented(node, marker, Glyphs(marker.size(), {' '}));
    }

    void heading(cmark_node* node) {
        const int level = cmark_node_get_heading_level(node);
        const Style style = kBold | kHeadingColor | (level == 1 ? kUnderlined : 0);
        std::vector<Glyphs> lines = text_of(node, style, look_.styled);
        if (!look_.styled) {
            const Glyphs marks = glyphs_of(std::string(level, '#') + ' ');
            lines[0].insert(lines[0].begin(), marks.begin(), marks.end());
        }
        prose(lines);
    }

    void code_block(cmark_node* node) {
        int length = 0, offset = 0;
        char character = 0;
        const bool is_fenced = cmark_node_get_fenced(node, &length, &offset, &character) != 0;
        if (is_fenced) add_line(glyphs_of(text("─── {}", cmark_node_get_fence_info(node)), kDim));
        verbatim(cmark_node_get_literal(node), kCodeColor);
        const std::string_view after = tree_.line(line_);
        const size_t fence = after.find_first_not_of(" \t>");
        if (is_fenced && fence != after.npos && after.substr(fence).starts_with(std::string(length, character)) &&
            (!cmark_node_next(node) || cmark_node_get_start_line(cmark_node_next(node)) > line_))
            add_line(glyphs_of("───", kDim));
    }

    void table(cmark_node* node) {
        std::string alignments(cmark_gfm_extensions_get_table_columns(node), 'l');
        std::copy_n(cmark_gfm_extensions_get_table_alignments(node), alignments.size(), alignments.begin());
        std::vector<TableRow> rows;
        for (cmark_node* row = cmark_node_first_child(node); row; row = cmark_node_next(row)) {
            const Style style = rows.empty() ? kBold : 0;
            if (!rows.empty() && line_ + std::ssize(rows) + 1 > whole_lines_) break;
            rows.emplace_back();
            for (cmark_node* cell = cmark_node_first_child(row); cell; cell = cmark_node_next(cell))
                rows.back().push_back(text_of(cell, style, look_.styled)[0]);
            rows.back().resize(alignments.size());
        }
        const TableColumns columns(rows, alignments, room());
        if (!columns.fit()) return source_up_to(line_ + static_cast<int>(rows.size()));
        for (const TableRow& row : rows) {
            if (has_excess_cells(tree_.line(line_), alignments.size())) {
                source_up_to(line_);
            } else {
                for (const Glyphs& part : columns.draw(row)) add_row(part, Kind::table);
                ++line_;
            }
            if (&row == &rows.front()) add_line(columns.rule(), Kind::table);
        }
    }

    void prose(const std::vector<Glyphs>& lines) {
        for (const Glyphs& line : lines) add_line(line);
    }

    void verbatim(std::string_view lines, Style style) {
        for (size_t end = 0; (end = lines.find('\n')) != lines.npos; lines.remove_prefix(end + 1))
            add_line(glyphs_of(lines.substr(0, end), style), Kind::code);
    }

    void source_up_to(int last_line) {
        while (line_ <= last_line) add_line(glyphs_of(tree_.line(line_)), Kind::code);
    }

    void add_line(const Glyphs& whole, Kind kind = Kind::prose) {
        const bool is_begun = line_ == start_.line && !start_.shown.empty() && kind != Kind::table;
        const std::span<const Glyph> text = is_begun ? without_shown(whole, start_.shown) : whole;
        if (is_begun) next_margin_ = margin_;
        if (line_ < start_.line || (is_begun && text.empty())) {
            next_margin_ = margin_;
        } else if (kind == Kind::prose) {
            for (const Glyphs& row : wrapped(text, room())) add_row(row, kind);
        } else {
            add_row(text, kind);
        }
        ++line_;
    }

    void add_row(std::span<const Glyph> text, Kind kind) {
        Glyphs glyphs = std::exchange(next_margin_, margin_);
        if (line_ < start_.line) return;
        const size_t margin = glyphs.size();
        append(glyphs, text);
        for (Glyph& glyph : glyphs) glyph.style = look_.styled ? glyph.style | look_.base : 0;
        layout_.rows.push_back(
            {.line = line_, .glyphs = std::move(glyphs), .margin = margin, .is_tabled = kind == Kind::table});
    }

    const SyntaxTree& tree_;
    const int whole_lines_;  // those that cannot grow
    const Bookmark& start_;
    const int columns_;
    const Look look_;

    int line_ = 1;        // the next to be laid out
    Glyphs margin_;       // of the rows within the open blocks
    Glyphs next_margin_;  // the same, with the bullets that have yet to be shown
    MarkdownLayout layout_;
};

}  // namespace

MarkdownLayout lay_out(std::string_view source, bool may_grow, const Bookmark& start, int columns, Look look) {
    const SyntaxTree tree(source);
    return Typesetter(tree, may_grow, start, columns, look).layout();
}

}  // namespace kerf::cli
