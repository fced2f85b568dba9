#include "base/error.h"

#include <gtest/gtest.h>

namespace kerf {
namespace {

std::string repeated(std::string_view piece, int times) {
    std::string all;
    for (int i = 0; i < times; ++i) all += piece;
    return all;
}

TEST(Error, ALongMessageKeepsBothEndsInWholeCharacters) {
    const Error error(Status::bad_file, "the {} is bad", repeated("語", 100'000));
    EXPECT_EQ(error.what(), "the " + repeated("語", 665) + " ... " + repeated("語", 664) + " is bad");
}

TEST(Error, AMessageIsShortenedOnlyOnce) {
    const std::string once = abridged(repeated("ab", 5000));
    EXPECT_EQ(once.size(), 4005);
    EXPECT_EQ(abridged(once), once);
}

}  // namespace
}  // namespace kerf
