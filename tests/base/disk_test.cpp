#include "base/os/disk.h"

#include <unistd.h>

#include <csignal>

#include "base/os/files.h"
#include "tests/support/support.h"

namespace kerf {
namespace {

std::vector<std::string> names(const test::TempFolder& folder) {
    std::error_code ignored;
    return names_in(folder.path(), ignored);
}

TEST(Disk, AWriterThatIsKilledLeavesTheOldFileAndNothingElse) {
    const test::TempFolder folder;
    const std::filesystem::path path = folder.write("chat", "old");
    const auto write_and_die = [](OpenFile& file) {
        file.append("new");
        std::raise(SIGKILL);
    };
    EXPECT_EXIT(replace_file(path, Readers::owner, write_and_die), ::testing::KilledBySignal(SIGKILL), "");
    EXPECT_EQ(read_file(path), "old");
    replace_file(folder.path() / "chat", "newer");  // for a file system that has no nameless files
    EXPECT_EQ(names(folder), std::vector<std::string>{"chat"});
}

TEST(Disk, ATemporaryFileIsRemovedUnlessItsWriterLives) {
    const test::TempFolder folder;
    folder.write(".kerf-1-0000dead.tmp", "messages");
    OpenFile in_use(folder.write(".kerf-2-0000beef.tmp", "messages"));
    ASSERT_TRUE(in_use.try_lock());
    replace_file(folder.path() / "chat", "new");
    EXPECT_EQ(names(folder), (std::vector<std::string>{".kerf-2-0000beef.tmp", "chat"}));
}

TEST(Disk, WhatAHostPrintsToAClosedStreamDoesNotReachTheFile) {
    const test::TempFolder folder;
    const auto save_in_a_daemon = [&] {
        ::close(STDOUT_FILENO);
        replace_file(folder.path() / "chat", Readers::owner,
                     [](OpenFile& file) { file.append(::write(STDOUT_FILENO, "log", 3) < 0 ? "mine" : " and mine"); });
        ::_exit(0);
    };
    EXPECT_EXIT(save_in_a_daemon(), ::testing::ExitedWithCode(0), "");
    EXPECT_EQ(read_file(folder.path() / "chat"), "mine");
}

}  // namespace
}  // namespace kerf
