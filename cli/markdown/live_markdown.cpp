#include "cli/markdown/live_markdown.h"

#include <algorithm>

#include "base/text.h"

namespace kerf::cli {
namespace {

// Without an end that would only flicker: half a word, a line of marks whose meaning is open, or half a table row.
std::string_view steady_part(std::string_view source) {
    constexpr size_t kLongestWord = 24;
    size_t end = source.size();
    const auto is_in_word = [](unsigned char byte) { return byte > ' ' && byte < 0x80; };
    while (end > 0 && source.size() - end <= kLongestWord && is_in_word(source[end - 1])) --end;
    if (source.size() - end <= kLongestWord) source = source.substr(0, end);

    const size_t start = source.rfind('\n') + 1;
    const std::string_view line = source.substr(start);
    const bool only_marks = line.find_first_not_of(" \t`~#*+-_=>|:.)0123456789") == line.npos;
    const bool waits = only_marks ? line.size() <= kLongestWord : line[line.find_first_not_of(" \t>")] == '|';
    return waits ? source.substr(0, start) : source;
}

bool extends(const Glyphs& longer, const Glyphs& start) {
    return longer.size() >= start.size() && std::equal(start.begin(), start.end(), longer.begin());
}

}  // namespace

LiveMarkdown::LiveMarkdown(Look look, std::string earlier) : look_(look), source_(std::move(earlier)) {
    start_.line += static_cast<int>(std::ranges::count(source_, '\n'));
}

std::string LiveMarkdown::draw(ScreenSize size) { return redraw(steady_part(source_), true, size); }

std::string LiveMarkdown::finish(ScreenSize size) {
    const std::string bytes = redraw(source_, false, size);
    return row_is_open_ ? bytes + '\n' : bytes;
}

std::string LiveMarkdown::redraw(std::string_view source, bool may_grow, ScreenSize size) {
    heed(size);
    MarkdownLayout layout = lay_out(source, may_grow, start_, size_.columns, look_);
    whole_lines_ = static_cast<int>(std::ranges::count(source, '\n'));
    std::string bytes = paint(std::move(layout.rows));
    forget_lines(may_grow ? layout.settled_lines : 0);
    while (live_.size() > 1 && height_of(live_) >= size_.rows) leave_rows(1);
    return bytes;
}

// Some terminals fold the rows that have become too wide and others cut them, so where those begin is unknown.
void LiveMarkdown::heed(ScreenSize size) {
    if (size == size_) return;
    const int narrowest = std::min(size.columns, size_.columns);
    const bool last_stays = row_is_open_ && !live_.empty() && columns_of(live_.back().glyphs) < narrowest;
    leave_rows(live_.size() - last_stays);
    size_ = size;
}

std::string LiveMarkdown::paint(std::vector<ScreenRow> rows) {
    size_t same = 0;
    while (same < live_.size() && same < rows.size() && live_[same].glyphs == rows[same].glyphs) ++same;

    std::string bytes;
    if (row_is_open_ && same + 1 == live_.size() && same < rows.size() &&
        extends(rows[same].glyphs, live_[same].glyphs)) {
        bytes = with_escapes(std::span(rows[same].glyphs).subspan(live_[same].glyphs.size()));
        ++same;
    } else if (same < live_.size()) {
        const int up = height_of(std::span(live_).subspan(same)) - row_is_open_;
        bytes = text("\r{}\033[J", up > 0 ? text("\033[{}A", up) : "");
        row_is_open_ = false;
    }
    for (const ScreenRow& row : std::span(rows).subspan(same)) {
        bytes += (row_is_open_ ? "\n" : "") + with_escapes(row.glyphs);
        row_is_open_ = true;
    }
    live_ = std::move(rows);
    return bytes;
}

int LiveMarkdown::height_of(std::span<const ScreenRow> rows) const {
    int height = 0;
    for (const ScreenRow& row : rows) height += 1 + std::max(columns_of(row.glyphs) - 1, 0) / size_.columns;
    return height;
}

// The first `count` live rows stay on the screen as they are, with the rest of a table's row.
void LiveMarkdown::leave_rows(size_t count) {
    size_t left = 0;
    for (; left < live_.size() && (left < count || live_[left].line < start_.line); ++left) {
        const ScreenRow& row = live_[left];
        if (row.line > start_.line) start_ = {row.line};
        const bool goes_on = left + 1 < live_.size() ? live_[left + 1].line == row.line : row.line > whole_lines_;
        if (goes_on && !row.is_tabled)
            append(start_.shown, std::span(row.glyphs).subspan(row.margin));
        else
            start_ = {row.line + 1};
    }
    live_.erase(live_.begin(), live_.begin() + static_cast<ptrdiff_t>(left));
}

// So that a draw takes the time of the last block, and not of the whole reply.
void LiveMarkdown::forget_lines(int count) {
    leave_rows(std::ranges::count_if(live_, [count](const ScreenRow& row) { return row.line <= count; }));
    size_t end = 0;
    for (int line = 0; line < count; ++line) end = source_.find('\n', end) + 1;
    source_.erase(0, end);
    for (ScreenRow& row : live_) row.line -= count;
    whole_lines_ -= count;
    if (start_.line <= count)
        start_ = {};
    else
        start_.line -= count;
}

}  // namespace kerf::cli
