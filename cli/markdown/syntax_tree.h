// Parsing a model's Markdown with cmark-gfm.
#pragma once

#include <cmark-gfm.h>

#include <memory>

#include "cli/markdown/glyphs.h"

namespace kerf::cli {

class SyntaxTree {
public:
    explicit SyntaxTree(std::string_view markdown);

    cmark_node* root() const { return root_.get(); }

    // Those of the source as the parser saw it, from 1. The last has no line feed, and any later one is empty.
    int line_count() const { return static_cast<int>(lines_.size()); }
    std::string_view line(int number) const;

private:
    std::vector<std::string> lines_;
    std::unique_ptr<cmark_node, void (*)(cmark_node*)> root_{nullptr, cmark_node_free};
};

// The nodes of extensions have names but no constants: "table", "strikethrough".
bool is_named(cmark_node* node, std::string_view name);

// The text of a paragraph, a heading or a cell, line by line. Unless it is `styled`, the marks stay in it.
std::vector<Glyphs> text_of(cmark_node* block, Style style, bool styled);

}  // namespace kerf::cli
