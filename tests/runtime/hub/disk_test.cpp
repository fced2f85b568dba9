// Downloads to a disk that is full, lacks locks or links, or is shared with another process.
#include "base/os/disk.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "tests/runtime/hub/hub_fixture.h"

namespace {

std::atomic<bool> disk_is_plain = false;

}  // namespace

// These stand in for the C library's, to be a disk without locks and links.
int lock_if_able(int descriptor, int operation) __asm__("flock");  // under its own name it would hide a struct
int lock_if_able(int descriptor, int operation) {
    if (!disk_is_plain) return static_cast<int>(::syscall(SYS_flock, descriptor, operation));
    errno = ENOSYS;
    return -1;
}

extern "C" int symlink(const char* from, const char* to) noexcept {
    if (!disk_is_plain) return ::symlinkat(from, AT_FDCWD, to);
    errno = EPERM;
    return -1;
}

namespace kerf::test {
namespace {

using namespace std::chrono_literals;

TEST_F(Hub, UsesADiskWithoutLocksOrLinks) {
    disk_is_plain = true;
    leave_partial(weights.substr(0, 1000));
    fs::path folder;
    EXPECT_NO_THROW(folder = resolve());
    disk_is_plain = false;
    EXPECT_EQ(files_in(folder), model);
    EXPECT_FALSE(fs::is_symlink(folder / "model.safetensors"));
    EXPECT_TRUE(fs::is_empty(repository / "blobs"));
    EXPECT_EQ(pull(), folder);
    EXPECT_EQ(offsets_fetched(), Offsets{1000});
}

TEST_F(Hub, TwoWritersOfOneFileDoNoHarmWhereLocksDoNotWork) {
    disk_is_plain = true;
    bool started = false;
    progress = [&](const DownloadState& state) {
        if (state.file == "model.safetensors" && !std::exchange(started, true)) pull_model("org/name", {}, settings);
    };
    fs::path folder;
    EXPECT_NO_THROW(folder = resolve());
    disk_is_plain = false;
    EXPECT_EQ(files_in(folder), model);
    EXPECT_EQ(offsets_fetched(), (Offsets{0, 0}));
}

TEST_F(Hub, RefusesADownloadThatCannotFit) {
    hub.site.tamper("tree", 1,
                    [](Reply& reply) { reply.body.replace(reply.body.find("300000"), 6, "70000000000000"); });
    EXPECT_TRUE(refused(Status::io, {"needs", "free", "HF_HOME"}));
    EXPECT_TRUE(hub.site.requests("resolve").empty());
}

// A limit on the size of files makes write() fail as a full disk does.
TEST_F(Hub, ResumesAfterTheDiskWasFull) {
    rlimit before{};
    ::getrlimit(RLIMIT_FSIZE, &before);
    const rlimit small{100'000, before.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &small);
    const ::testing::AssertionResult result = refused(Status::io, {"cannot write", "make room"});
    ::setrlimit(RLIMIT_FSIZE, &before);
    std::signal(SIGXFSZ, handler);

    EXPECT_TRUE(result);
    expect_nothing_looks_whole();
    EXPECT_EQ(files_in(resolve()), model);
    EXPECT_EQ(offsets_fetched(), (Offsets{0, 100'000}));
}

TEST_F(Hub, TwoPullsAtOnceFetchEachFileOnce) {
    std::promise<void> second_waits;
    std::once_flag started, signalled;
    std::future<fs::path> second;
    const DownloadProgress second_progress = [&](const DownloadState&) {
        std::call_once(signalled, [&] { second_waits.set_value(); });
    };
    // The first pull holds the lock on the weights until the second has come upon it.
    progress = [&](const DownloadState& state) {
        if (state.file != "model.safetensors") return;
        std::call_once(started, [&] {
            second = std::async(std::launch::async, [&] { return pull_model("org/name", second_progress, settings); });
            EXPECT_EQ(second_waits.get_future().wait_for(60s), std::future_status::ready);
        });
    };
    EXPECT_EQ(files_in(pull()), model);
    EXPECT_EQ(files_in(second.get()), model);
    EXPECT_EQ(offsets_fetched(), Offsets{0});
}

TEST_F(Hub, DoesNotWaitForeverForAnotherProcess) {
    OpenFile lock(settings.cache / ".locks" / "models--org--name" / (weights_digest + ".lock"));
    ASSERT_TRUE(lock.try_lock());
    settings.lock_stall_limit = 10ms;
    EXPECT_TRUE(refused(Status::io, {"another process", "model.safetensors"}));
}

}  // namespace
}  // namespace kerf::test
