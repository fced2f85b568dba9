#include <algorithm>
#include <random>

#include "base/utf8.h"
#include "cli/markdown/live_markdown.h"
#include "tests/support/mentions.h"
#include "tests/support/support.h"

namespace kerf::cli {
namespace {

// As much of a terminal as the renderer uses, for characters of one column. Any other sequence fails the test.
class Screen {
public:
    explicit Screen(ScreenSize its_size) : size(its_size) {}

    void write(std::string_view bytes) {
        while (!bytes.empty()) {
            const Utf8Character character = first_character(bytes);
            bytes.remove_prefix(character.size);
            if (character.code == 27)
                obey(bytes);
            else if (character.code == '\r')
                x_ = 0;
            else if (character.code == '\n')
                next_row();
            else
                put(character.code);
        }
    }

    std::string text() const {
        std::string all;
        for (const std::u32string& row : rows_) {
            for (const char32_t code : row.substr(0, row.find_last_not_of(' ') + 1)) append_utf8(all, code);
            all += '\n';
        }
        return all.substr(0, all.size() - 1);
    }

    ScreenSize size;

private:
    void put(char32_t code) {
        EXPECT_GE(code, U' ');
        if (std::cmp_greater_equal(x_, size.columns)) next_row();
        rows_[y_].resize(std::max(rows_[y_].size(), x_ + 1), ' ');
        rows_[y_][x_++] = code;
    }

    void next_row() {
        x_ = 0;
        if (++y_ == rows_.size()) rows_.emplace_back();
        if (y_ - top_ == static_cast<size_t>(size.rows)) ++top_;
    }

    void obey(std::string_view& bytes) {
        const size_t end = bytes.find_first_not_of("[0123456789;");
        if (bytes[end] == 'A') {
            const size_t up = std::stoul(std::string(bytes.substr(1)));
            ASSERT_LE(up, y_ - top_) << "that row has scrolled off";
            y_ -= up;
        } else if (bytes[end] == 'J') {
            rows_.resize(y_ + 1);
            rows_[y_].resize(x_);
        } else {
            EXPECT_EQ(bytes[end], 'm');
        }
        bytes.remove_prefix(end + 1);
    }

    std::vector<std::u32string> rows_{1};
    size_t x_ = 0, y_ = 0, top_ = 0;
};

// It comes `step` characters at a time. Before each piece, `change` may resize the screen.
std::string shown(std::string_view markdown, ScreenSize size = {}, size_t step = SIZE_MAX, Look look = {},
                  const std::function<void(ScreenSize&)>& change = {}) {
    Screen screen(size);
    LiveMarkdown live(look);
    while (!markdown.empty()) {
        for (size_t i = 0; i < step && !markdown.empty(); ++i) {
            const size_t bytes = first_character(markdown).size;
            live.add(markdown.substr(0, bytes));
            markdown.remove_prefix(bytes);
        }
        if (change) change(screen.size);
        screen.write(live.draw(screen.size));
    }
    screen.write(live.finish(screen.size));
    return screen.text();
}

std::string letters_of(std::string text) {
    std::erase_if(text, [](char c) { return c < 'a' || c > 'z'; });
    return text;
}

constexpr std::string_view kProse = R"(# The *kerf*

A **saw takes out some wood, and that
width** is the `kerf`. See [the page](http://a.b).

3. Measure
   - twice, or rather more often than that

7. Cut
   ```c
   if (a) {

   }
   ```
> Mind
>
> your ~~thumb~~.

---
Plane
===
)";

constexpr std::string_view kTable = R"(Blades:
| Saw | Kerf | Note |
|---|--:|:-:|
| Band | 1 | thin |
| Chain | 8.25 | for trees that are still standing |

Done.)";

TEST(Markdown, LooksLikeWhatItIs) {
    EXPECT_EQ(shown(kProse, {.columns = 31}), R"(The kerf

A saw takes out some wood, and
that
width is the kerf. See the
page (http://a.b).

3. Measure
   • twice, or rather more
     often than that

7. Cut
   ─── c
   if (a) {

   }
   ───
│ Mind
│
│ your thumb.

──────────────────────────────
Plane
)");
    EXPECT_EQ(shown(kTable, {.columns = 36}), R"(Blades:
Saw   │ Kerf │         Note
──────┼──────┼─────────────────────
Band  │    1 │         thin
Chain │ 8.25 │  for trees that are
      │      │    still standing

Done.
)");
}

TEST(Markdown, EndsTheSameHoweverItIsCut) {
    for (const std::string_view source : {kProse, kTable})
        for (const int columns : {20, 36, 80})
            for (const size_t step : {1, 2, 3, 7})
                EXPECT_EQ(shown(source, {.columns = columns}, step), shown(source, {.columns = columns})) << step;
}

TEST(Markdown, WordsAppearBeforeTheirParagraphEnds) {
    LiveMarkdown live({});
    live.add("One tw");
    EXPECT_EQ(live.draw({}), "One");
    live.add("o three ");
    EXPECT_EQ(live.draw({}), " two three");
}

TEST(Markdown, WithoutStylesTheMarksStay) {
    const char* source = "## A\n**b** *c* `d`\n";
    EXPECT_EQ(shown(source, {}, 1, {.styled = false}), source);
    LiveMarkdown live({.styled = false, .base = kDim});
    live.add(source);
    EXPECT_EQ(live.finish({}), source);
}

TEST(Markdown, TextThatOnlyResemblesMarkupStays) {
    for (const char* source : {"[1]: http://a.b\n", "Call __init__ on a vector<int>, 2 * 3 * 4\n",
                               "\\(x\\) and \\[y\\]\n", "~5 or ~6\n", "<div>\n  a\n</div>\n", "1984.\n"})
        EXPECT_EQ(shown(source, {}, 1), source);
    EXPECT_TRUE(test::mentions(shown("| a | b |\n|-|-|\n| x || y | z |\n"), {"x || y | z"}));
    EXPECT_EQ(shown("a\r\nb\r\n", {}, 1), "a\nb\n");
}

TEST(Markdown, NoControlCharacterGetsThrough) {
    EXPECT_EQ(shown("a\033[2J &#27;[2J &#x9b;J&#10;[b](&#7;)\n```&#27;\n\r\033\n```"),
              "a␛[2J ␛[2J \uFFFDJ b (␇)\n─── ␛\n␍␛\n───\n");
}

TEST(Markdown, WideCharactersTakeTwoColumns) {
    EXPECT_EQ(shown("一二三四五六。七八", {.columns = 13}), "一二三四五\n六。七八\n");
}

TEST(Markdown, NothingIsLostOrRepeatedOnALowScreenOrInAResize) {
    std::string source = "**";
    for (int i = 0; i < 40; ++i) source += text("word{} ", std::string(i % 5, static_cast<char>('a' + i % 26)));
    source += text("end** after\n```\n{}\n```\n{}", std::string(300, 'q'), kProse);
    std::mt19937 random(1);
    const auto resize = [&](ScreenSize& size) {
        if (random() % 8 == 0) size.columns = 20 + static_cast<int>(random() % 40);
    };
    for (const size_t step : {1, 3, 11}) {
        EXPECT_EQ(letters_of(shown(source, {.columns = 20, .rows = 4}, step)), letters_of(source)) << step;
        EXPECT_EQ(letters_of(shown(source, {}, step, {}, resize)), letters_of(source)) << step;
    }
}

TEST(Markdown, ATableTallerThanTheScreenKeepsEachRowOnce) {
    std::string source = "| a | b |\n|-|-|\n";
    for (int i = 1; i < 20; ++i) source += text("| {} | y |\n", std::string(i, static_cast<char>('c' + i)));
    EXPECT_EQ(letters_of(shown(source, {.rows = 5}, 2)), letters_of(source));
}

TEST(Markdown, AnyNestingOrJumbleOfMarksIsSurvived) {
    EXPECT_EQ(letters_of(shown(std::string(20'000, '>') + " deep")), "deep");
    EXPECT_EQ(letters_of(shown(std::string(20'000, '*') + "deep" + std::string(20'000, '*'))), "deep");
    const std::vector<std::string> pieces = {"\n", "\n", "\n\n", " ",  "  ",      "- ", "1. ", "> ", "```",
                                             "`",  "*",  "# ",   "| ", "|-|-|\n", "=",  "w ",  "w ", "<b>"};
    std::mt19937 random(2);
    for (int round = 0; round < 200; ++round) {
        std::string source;
        for (int i = 0; i < 30; ++i) source += pieces[random() % pieces.size()];
        const std::string screen = shown(source, {.columns = 30}, 2);
        EXPECT_EQ(std::ranges::count(screen, 'w'), std::ranges::count(source, 'w')) << source << "\n====\n" << screen;
    }
}

TEST(Markdown, AContinuationKeepsItsBlockAndShowsItsLineAgain) {
    LiveMarkdown live({.styled = false}, "Look:\n```\n# one\n# tw");
    live.add("o");
    EXPECT_EQ(live.finish({}), "# two\n");
}

}  // namespace
}  // namespace kerf::cli
