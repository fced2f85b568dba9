// The Makefile and the package script, among stand-ins for every program that would build or install something.
#include "tests/support/mentions.h"
#include "tests/support/process.h"
#include "tests/support/support.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

class SetupTest : public ::testing::Test {
protected:
    // A Debian machine that has everything, and a user who is root.
    SetupTest() {
        for (const char* name : {"c++", "cmake", "ninja", "ccache"}) stand_in(name, "");
        stand_in("apt-get", "echo apt-get $*");
        stand_in("dpkg-query", "echo installed");
        stand_in("id", "echo 0");
        for (const char* name : {"sh", "grep"}) fs::create_symlink(fs::path("/bin") / name, folder_.path() / name);
    }

    void stand_in(const std::string& name, const std::string& script) const {
        fs::permissions(folder_.write(name, "#!/bin/sh\n" + script + "\n"), fs::perms::owner_all);
    }

    void lose_packages() const {
        fs::remove(folder_.path() / "ninja");
        stand_in("dpkg-query", "case $* in *libfmt-dev | *libgtest-dev) exit 1 ;; esac; echo installed");
    }

    Outcome run_here(const Arguments& arguments) const { return run({arguments, {{"PATH", folder_.path()}}}); }
    Outcome install() const { return run_here({"tools/install_packages.sh", "build"}); }

    TempFolder folder_;
};

constexpr const char* kInstall = "apt-get install -y --no-install-recommends ninja-build libfmt-dev\n";

TEST_F(SetupTest, NothingIsSaidIfNothingIsMissing) {
    const Outcome outcome = install();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out + outcome.err, "");
}

TEST_F(SetupTest, WhatTheJobLacksIsAnnouncedAndInstalled) {
    lose_packages();
    const Outcome outcome = install();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_TRUE(outcome.err.starts_with("kerf: installing") && outcome.err.ends_with(kInstall)) << outcome;
}

TEST_F(SetupTest, AptsNumpyIsEnoughWhenAnotherPythonComesFirst) {
    stand_in("python3", "exit 1");
    EXPECT_EQ(run_here({"tools/install_packages.sh", "bench"}).err, "");

    stand_in("dpkg-query", "exit 1");
    EXPECT_TRUE(mentions(run_here({"tools/install_packages.sh", "bench"}).err, {"missing: python3-numpy"}));
}

TEST_F(SetupTest, AnOrdinaryUserGoesThroughSudoOrIsGivenTheCommand) {
    lose_packages();
    stand_in("id", "echo 1000");
    const Outcome without_sudo = install();
    EXPECT_EQ(without_sudo.status, 1);
    EXPECT_TRUE(mentions(without_sudo.err, {"no sudo", "as root", kInstall}));

    stand_in("sudo", "exit 1");
    const Outcome denied = install();
    EXPECT_EQ(denied.status, 1);
    EXPECT_TRUE(mentions(denied.err, {"as root", kInstall}));

    stand_in("sudo", "echo became root; exec \"$@\"");
    const Outcome allowed = install();
    EXPECT_EQ(allowed.status, 0);
    EXPECT_TRUE(mentions(allowed.err, {"became root", kInstall}));
}

TEST_F(SetupTest, MakeRunPassesThePromptAndTheModelVerbatim) {
    stand_in("tools/install_packages.sh", "");
    stand_in("build/kerf", "printf '%s|' \"$@\"");
    const std::string odd = "-n it's \"$HOME\" $$5 $(error x) `id` #; a=b \\\nnext\t%s $( ";
    const Outcome outcome = run_here({"make", "--silent", "--directory", folder_.path(), "--file",
                                      fs::absolute("Makefile"), "run", "JOBS=1", "MODEL=a b$c", "PROMPT=" + odd});
    if (outcome.status == 127) GTEST_SKIP() << "make is not installed";
    EXPECT_EQ(outcome.out, "run|--|a b$c|" + odd + "|") << outcome;
}

}  // namespace
}  // namespace kerf::test
