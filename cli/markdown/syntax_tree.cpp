#include "cli/markdown/syntax_tree.h"

#include <cmark-gfm-core-extensions.h>

#include "base/text.h"
#include "cli/harmless.h"

namespace kerf::cli {
namespace {

// What CommonMark would swallow, and a model means as text: a source such as "[1]: URL", the brackets of LaTeX, and
// the underscores of __init__.
bool must_separate(std::string_view before, std::string_view after) {
    if (before.ends_with(']')) return after.starts_with(':');
    if (before.ends_with('\\')) return after.find_first_of("()[]") == 0;
    return !before.ends_with('_') && after.size() > 2 && after.starts_with("__") && after[2] != '_';
}

std::string guarded_line(std::string_view line) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::string safe = harmless(line);
    std::string guarded;
    for (size_t i = 0; i < safe.size(); ++i) {
        if (must_separate(guarded, std::string_view(safe).substr(i))) guarded += kSeparator;
        guarded += safe[i];
    }
    return guarded;
}

struct Emphasis {
    Style style = 0;
    const char* mark = "";
};

Emphasis emphasis_of(cmark_node* node) {
    switch (cmark_node_get_type(node)) {
        case CMARK_NODE_STRONG: return {kBold, "**"};
        case CMARK_NODE_EMPH: return {kItalic, "*"};
        case CMARK_NODE_CODE: return {kCodeColor, "`"};
        case CMARK_NODE_LINK:
        case CMARK_NODE_IMAGE: return {kUnderlined};
        default: return is_named(node, "strikethrough") ? Emphasis{kStruck, "~~"} : Emphasis{};
    }
}

// What follows a link's text, unless that is the address itself.
std::string address_of(cmark_node* node) {
    const char* url = cmark_node_get_url(node);
    if (!url || !*url) return "";
    const char* label = cmark_node_get_literal(cmark_node_first_child(node));
    const bool is_shown = label && (std::string_view(url) == label || url == text("mailto:{}", label));
    return is_shown ? "" : text(" ({})", url);
}

}  // namespace

SyntaxTree::SyntaxTree(std::string_view markdown) {
    for (size_t end = 0; end != markdown.npos; markdown.remove_prefix(end + 1)) {
        end = markdown.find('\n');
        lines_.push_back(guarded_line(markdown.substr(0, end)));
    }
    const std::string source = join(lines_, "\n");
    cmark_gfm_core_extensions_ensure_registered();
    cmark_parser* parser = cmark_parser_new(CMARK_OPT_STRIKETHROUGH_DOUBLE_TILDE);
    for (const char* name : {"table", "strikethrough"})
        cmark_parser_attach_syntax_extension(parser, cmark_find_syntax_extension(name));
    cmark_parser_feed(parser, source.data(), source.size());
    root_.reset(cmark_parser_finish(parser));
    cmark_parser_free(parser);
}

std::string_view SyntaxTree::line(int number) const {
    return number >= 1 && number <= line_count() ? std::string_view(lines_[number - 1]) : "";
}

bool is_named(cmark_node* node, std::string_view name) { return cmark_node_get_type_string(node) == name; }

// Emphasis nests to any depth, so this does not recurse.
std::vector<Glyphs> text_of(cmark_node* block, Style style, bool styled) {
    std::vector<Glyphs> lines(1);
    std::vector<Style> styles{style};
    const auto add = [&](std::string_view words, Style more) {
        for (const Glyph glyph : glyphs_of(words, styles.back() | more))
            lines.back().push_back({glyph.code == '\t' ? U' ' : glyph.code, glyph.style});
    };
    const std::unique_ptr<cmark_iter, void (*)(cmark_iter*)> walk(cmark_iter_new(block), cmark_iter_free);
    for (cmark_event_type event{}; (event = cmark_iter_next(walk.get())) != CMARK_EVENT_DONE;) {
        cmark_node* node = cmark_iter_get_node(walk.get());
        const cmark_node_type type = cmark_node_get_type(node);
        const Emphasis emphasis = emphasis_of(node);
        const char* mark = styled ? "" : emphasis.mark;
        if (type == CMARK_NODE_SOFTBREAK || type == CMARK_NODE_LINEBREAK) {
            lines.emplace_back();
        } else if (const char* literal = cmark_node_get_literal(node)) {
            add(text("{0}{1}{0}", mark, literal), emphasis.style);
        } else if (event == CMARK_EVENT_ENTER) {
            add(mark, 0);
            styles.push_back(styles.back() | emphasis.style);
        } else {
            styles.pop_back();
            add(mark + address_of(node), kDim);
        }
    }
    return lines;
}

}  // namespace kerf::cli
