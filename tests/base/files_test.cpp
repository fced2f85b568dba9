#include "base/os/files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "base/os/bus_error_handler.h"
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

TEST(Files, AMappedFileThatIsCutShortReadsAsZerosAndSaysSo) {
    const test::TempFolder folder;
    const BusErrorHandler handler;
    const MappedFile file(folder.write("weights", std::string(1 << 20, 'w'))), other(folder.write("other", "x"));
    std::filesystem::rename(file.path(), folder.path() / "renamed");
    file.check_unchanged();
    std::filesystem::resize_file(folder.path() / "renamed", 10);
    EXPECT_EQ(file.bytes().front(), 'w');
    EXPECT_EQ(file.bytes().back(), 0);
    EXPECT_TRUE(file.has_faulted());
    EXPECT_FALSE(other.has_faulted());
    EXPECT_TRUE(test::fails_with(Status::io, {"weights changed"}, [&] { file.check_unchanged(); }));
    EXPECT_TRUE(test::fails_with(Status::io, {"weights changed"}, [&] { file.copy(1000, 10); }));
}

TEST(Files, TheHostKeepsItsOwnBusErrorsAndGetsItsHandlerBack) {
    const test::TempFolder folder;
    const std::filesystem::path path = folder.write("weights", "w");
    const auto fault_in_own_mapping = [&] {
        const auto handler = +[](int) { ::_exit(7); };
        std::signal(SIGBUS, handler);
        { const BusErrorHandler gone; }
        if (std::signal(SIGBUS, handler) != handler) ::_exit(1);
        const BusErrorHandler ours;
        const MappedFile open(path);
        void* beyond_its_file = ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, ::memfd_create("empty", 0), 0);
        ::_exit(*static_cast<volatile char*>(beyond_its_file));
    };
    EXPECT_EXIT(fault_in_own_mapping(), ::testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace kerf
