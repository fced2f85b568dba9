#include "cli/markdown/glyphs.h"

#include <utf8proc.h>

#include <algorithm>

#include "cli/harmless.h"

namespace kerf::cli {
namespace {

int width_of(const Glyph& glyph) { return utf8proc_charwidth(static_cast<utf8proc_int32_t>(glyph.code)); }

// Chinese and Japanese have no spaces. A row must not begin with their punctuation, nor with a combining mark.
bool may_break(const Glyph& before, const Glyph& after) {
    if (before.code == ' ' || after.code == ' ') return true;
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(after.code));
    if (category == UTF8PROC_CATEGORY_PO || category == UTF8PROC_CATEGORY_PE || width_of(after) == 0) return false;
    return width_of(before) == 2 || width_of(after) == 2;
}

// How many glyphs the first row takes.
size_t first_row_size(std::span<const Glyph> line, int columns) {
    size_t last_break = 0;
    for (size_t i = 0; i < line.size(); ++i) {
        if (i > 0 && may_break(line[i - 1], line[i])) last_break = i;
        columns -= width_of(line[i]);
        if (columns < 0) return last_break ? last_break : std::max<size_t>(i, 1);
    }
    return line.size();
}

std::string escape_for(Style style) {
    constexpr std::pair<Style, const char*> kParameters[] = {
        {kBold, ";1"},   {kDim, ";2"},        {kItalic, ";3"},       {kUnderlined, ";4"},
        {kStruck, ";9"}, {kCodeColor, ";36"}, {kHeadingColor, ";35"}};
    std::string escape = "\033[0";
    for (const auto& [member, parameter] : kParameters)
        if (style & member) escape += parameter;
    return escape + 'm';
}

}  // namespace

Glyphs glyphs_of(std::string_view text, Style style) {
    Glyphs line;
    while (!text.empty()) {
        const Utf8Character character = first_character(text);
        text.remove_prefix(character.size);
        if (character.code != kSeparator)
            line.push_back({character.code == '\n' ? U' ' : harmless(character.code), style});
    }
    return line;
}

void append(Glyphs& line, std::span<const Glyph> more) { line.insert(line.end(), more.begin(), more.end()); }

int columns_of(std::span<const Glyph> line) {
    constexpr int kTabStop = 8;
    int columns = 0;
    for (const Glyph& glyph : line) columns += glyph.code == '\t' ? kTabStop - columns % kTabStop : width_of(glyph);
    return columns;
}

std::vector<Glyphs> wrapped(std::span<const Glyph> line, int columns) {
    std::vector<Glyphs> rows;
    do {
        const size_t size = first_row_size(line, columns);
        Glyphs& row = rows.emplace_back(line.begin(), line.begin() + static_cast<ptrdiff_t>(size));
        while (!row.empty() && row.back().code == ' ') row.pop_back();
        line = line.subspan(size);
        while (!line.empty() && line.front().code == ' ') line = line.subspan(1);
    } while (!line.empty());
    return rows;
}

std::string with_escapes(std::span<const Glyph> line) {
    std::string bytes;
    Style style = 0;
    for (const Glyph& glyph : line) {
        if (glyph.style != style) bytes += escape_for(style = glyph.style);
        append_utf8(bytes, glyph.code);
    }
    return style ? bytes + escape_for(0) : bytes;
}

}  // namespace kerf::cli
