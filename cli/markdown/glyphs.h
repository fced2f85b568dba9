// Styled text as a terminal shows it: its width, its wrapping, and its escape sequences.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kerf::cli {

using Style = uint8_t;  // a set of these
constexpr Style kBold = 1, kDim = 2, kItalic = 4, kUnderlined = 8, kStruck = 16, kCodeColor = 32, kHeadingColor = 64;

struct Glyph {
    char32_t code;
    Style style = 0;

    bool operator==(const Glyph&) const = default;
};

// One line. It holds no control character but tabs.
using Glyphs = std::vector<Glyph>;

// Stands in Markdown source to break up what must not be read as markup. It makes no glyph.
constexpr char kSeparator = '\1';

Glyphs glyphs_of(std::string_view text, Style style = 0);
void append(Glyphs& line, std::span<const Glyph> more);

// From the terminal's left edge, with a tab stop at every eighth.
int columns_of(std::span<const Glyph> line);

// At least one row, none wider than `columns`, which is 2 or more. It breaks at spaces and around wide characters, and
// within a word only if that is too long for any row.
std::vector<Glyphs> wrapped(std::span<const Glyph> line, int columns);

// UTF-8 with escape sequences, after which no style is left on.
std::string with_escapes(std::span<const Glyph> line);

}  // namespace kerf::cli
