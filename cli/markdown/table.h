// Fitting a Markdown table into a terminal's width.
#pragma once

#include "cli/markdown/glyphs.h"

namespace kerf::cli {

using TableRow = std::vector<Glyphs>;  // a cell for each column

class TableColumns {
public:
    // `alignments` has 'l', 'c' or 'r' for each column. The widest columns give way, and their cells wrap.
    TableColumns(std::span<const TableRow> rows, std::string alignments, int terminal_columns);

    // False if the terminal is too narrow for so many columns to be readable.
    bool fit() const { return fit_; }

    std::vector<Glyphs> draw(const TableRow& row) const;
    Glyphs rule() const;  // under the headings

private:
    std::string alignments_;
    std::vector<int> widths_;
    bool fit_ = true;
};

}  // namespace kerf::cli
