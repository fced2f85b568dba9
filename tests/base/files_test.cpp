#include "base/os/files.h"

#include "tests/support/support.h"

namespace kerf {
namespace {

using Names = std::vector<std::string>;

TEST(Files, AFoldersNamesAreSortedAndLeaveOutWhatIsBelowThem) {
    const test::TempFolder folder;
    std::filesystem::create_directory(folder.path() / "inner");
    for (const char* name : {"é", "b", "inner/deep", ".hidden", "a b"}) folder.write(name, "");
    std::error_code error = std::make_error_code(std::errc::io_error);
    EXPECT_EQ(names_in(folder.path(), error), (Names{".hidden", "a b", "b", "inner", "é"}));
    EXPECT_FALSE(error);
}

TEST(Files, WhatCannotBeListedGivesTheReason) {
    const test::TempFolder folder;
    std::error_code error;
    EXPECT_EQ(names_in(folder.path() / "absent", error), Names());
    EXPECT_EQ(error, std::errc::no_such_file_or_directory);
    EXPECT_EQ(names_in(folder.write("file", ""), error), Names());
    EXPECT_EQ(error, std::errc::not_a_directory);
}

}  // namespace
}  // namespace kerf
