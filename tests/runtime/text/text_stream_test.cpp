#include "runtime/text/text_stream.h"

#include <random>

#include "tests/support/support.h"

namespace kerf {
namespace {

TEST(TextStream, HoldsACharacterUntilItIsWhole) {
    TextStream stream;
    EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
    EXPECT_EQ(stream.push("\xAA"), "");
    EXPECT_EQ(stream.push("\x9A!"), "🪚!");
    EXPECT_EQ(stream.flush(), "");
    EXPECT_FALSE(stream.stopped());
}

// Expected values are those of Python's bytes.decode(errors="replace").
TEST(TextStream, ReplacesBytesThatFormNoCharacter) {
    const std::pair<std::string, std::string> cases[] = {
        {"x\x80y", "x�y"},       {"\xC0\xAF", "��"},           {"\xE0\x9F\x80", "���"}, {"\xED\xA0\x80", "���"},
        {"\xF0\x9F\xAAx", "�x"}, {"\xF4\x90\x80\x80", "����"}, {"\xE2\x82é", "�é"},     {"x\xE2\x82", "x�"},
    };
    for (const auto& [bytes, expected] : cases) {
        TextStream stream;
        std::string got;
        for (const char byte : bytes) got += stream.push({&byte, 1});
        EXPECT_EQ(got + stream.flush(), expected);
    }
}

TEST(TextStream, HoldsBackOnlyWhatMayBeginAStopString) {
    TextStream stream({"</end>", "éé"});
    EXPECT_EQ(stream.push("a </e"), "a ");
    EXPECT_EQ(stream.push("m> é"), "</em> ");
    EXPECT_EQ(stream.push("è <"), "éè ");
    EXPECT_EQ(stream.flush(), "<");
    EXPECT_FALSE(stream.stopped());
}

TEST(TextStream, YieldsNothingAfterAStopString) {
    TextStream stream({"STOP"});
    EXPECT_EQ(stream.push("go ST"), "go ");
    EXPECT_EQ(stream.push("OP and more \xE2"), "");
    EXPECT_TRUE(stream.stopped());
    EXPECT_EQ(stream.push("x"), "");
    EXPECT_EQ(stream.flush(), "");
}

TEST(TextStream, CutsWhereAPlainSearchWouldHoweverTheBytesArrive) {
    std::mt19937 random(1);
    const auto letters = [&](size_t count) {
        std::string string;
        while (count--) string += random() % 2 ? "a" : "é";
        return string;
    };
    for (int round = 0; round < 2000; ++round) {
        std::string first = letters(6), second = letters(3);
        const std::string all = letters(12);
        size_t cut = std::string::npos;
        for (size_t end = 0; end <= all.size() && cut == std::string::npos; ++end)
            cut = std::min(all.substr(0, end).find(first), all.substr(0, end).find(second));

        TextStream stream({first, second});
        std::string got;
        for (size_t at = 0, size = 0; at < all.size(); at += size) {
            size = 1 + random() % 5;
            got += stream.push(all.substr(at, size));
        }
        ASSERT_EQ(got + stream.flush(), all.substr(0, cut)) << all << " " << first << " " << second;
        ASSERT_EQ(stream.stopped(), cut != std::string::npos);
    }
}

TEST(TextStream, RefusesStopStringsThatCannotAppear) {
    EXPECT_TRUE(test::fails_with(Status::invalid_argument, {"2 is empty"}, [] { TextStream({"end", "", "x"}); }));
    EXPECT_TRUE(test::fails_with(Status::invalid_argument, {"UTF-8"}, [] { TextStream({"\xA9"}); }));
}

}  // namespace
}  // namespace kerf
