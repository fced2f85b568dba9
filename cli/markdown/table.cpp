#include "cli/markdown/table.h"

#include <algorithm>
#include <numeric>

namespace kerf::cli {
namespace {

constexpr int kGap = 3, kNarrowestWrapped = 6;

}  // namespace

TableColumns::TableColumns(std::span<const TableRow> rows, std::string alignments, int terminal_columns)
    : alignments_(std::move(alignments)), widths_(alignments_.size(), 2) {
    for (const TableRow& row : rows)
        for (size_t i = 0; i < row.size(); ++i)
            widths_[i] = std::max(widths_[i], std::min(columns_of(row[i]), terminal_columns));
    for (int total = std::accumulate(widths_.begin(), widths_.end(), kGap * static_cast<int>(widths_.size() - 1));
         total > terminal_columns && fit_; --total)
        fit_ = --*std::ranges::max_element(widths_) >= kNarrowestWrapped;
}

std::vector<Glyphs> TableColumns::draw(const TableRow& row) const {
    std::vector<std::vector<Glyphs>> cells;
    size_t height = 0;
    for (size_t i = 0; i < row.size(); ++i)
        height = std::max(height, cells.emplace_back(wrapped(row[i], widths_[i])).size());

    std::vector<Glyphs> lines(height);
    for (size_t i = 0; i < cells.size(); ++i) {
        cells[i].resize(height);
        for (size_t y = 0; y < height; ++y) {
            const int spare = std::max(widths_[i] - columns_of(cells[i][y]), 0);
            const int before = alignments_[i] == 'r' ? spare : alignments_[i] == 'c' ? spare / 2 : 0;
            if (i > 0) append(lines[y], glyphs_of(" │ ", kDim));
            lines[y].insert(lines[y].end(), before, {' '});
            append(lines[y], cells[i][y]);
            if (i + 1 < cells.size()) lines[y].insert(lines[y].end(), spare - before, {' '});
        }
    }
    return lines;
}

Glyphs TableColumns::rule() const {
    Glyphs line;
    for (const int width : widths_) {
        if (!line.empty()) append(line, glyphs_of("─┼─", kDim));
        line.insert(line.end(), width, {U'─', kDim});
    }
    return line;
}

}  // namespace kerf::cli
