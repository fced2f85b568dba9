// Moving the bytes: progress, ranges, interruptions and resuming.
#include <algorithm>

#include "tests/runtime/hub/hub_fixture.h"

namespace kerf::test {
namespace {

using namespace std::chrono_literals;

TEST_F(Hub, ReportsTheWholeDownloadAndItsSizeBeforehand) {
    leave_partial(weights.substr(0, 1000));
    const uint64_t size = weights.size() + 5;
    ModelStatus status = model_status("org/name", settings);
    EXPECT_EQ(std::tuple(status.path, status.size, status.to_download), std::tuple("", size, size - 1000));
    EXPECT_TRUE(hub.site.requests("resolve").empty());

    std::vector<uint64_t> reports;
    progress = [&](const DownloadState& state) {
        EXPECT_EQ(state.total, size);
        EXPECT_EQ(state.done == size, fs::exists(repository / "snapshots" / commit / "model.safetensors"));
        reports.push_back(state.done);
    };
    const fs::path folder = resolve();
    ASSERT_GT(reports.size(), model.size());
    EXPECT_TRUE(std::ranges::is_sorted(reports));
    EXPECT_EQ(reports.front(), 1000);
    EXPECT_EQ(reports.back(), size);

    const size_t requests = hub.site.requests().size();
    status = model_status("org/name", settings);
    EXPECT_EQ(std::tuple(status.path, status.size, status.to_download), std::tuple(folder, size, 0));
    EXPECT_EQ(hub.site.requests().size(), requests);
}

TEST_F(Hub, ALargeFileComesInBoundedRangesThatCostFewRequestsToTheHub) {
    settings.part_bytes = 7000;
    settings.connections = 3;
    EXPECT_EQ(files_in(resolve()), model);
    size_t bytes = 0;
    for (const Request& request : hub.storage.requests()) {
        const size_t asked = request.last_byte.value_or(SIZE_MAX - 1) + 1 - request.first_byte;
        EXPECT_LE(asked, settings.part_bytes);
        bytes += asked;
    }
    EXPECT_EQ(bytes, weights.size());
    EXPECT_LE(hub.site.requests("model.safetensors").size(), 1 + settings.connections);
}

TEST_F(Hub, OtherConnectionsGoOnWhileOneStandsStillAndAPrefixIsLeftToResume) {
    settings.part_bytes = 10'000;
    settings.connections = 2;
    hub.storage.tamper("", 99, [](Reply& reply) {
        if (reply.headers.at(0).starts_with("Content-Range: bytes 10000-"))
            reply.cut_after = 10, reply.then_stall = true;
    });
    progress = [](const DownloadState& state) {  // the small files, the first part, and as many as may be held back
        if (state.done == 5 + 10'010 + 3 * 10'000) throw Error(Status::cancelled, "enough");
    };
    EXPECT_TRUE(refused(Status::cancelled, {"enough"}));
    EXPECT_EQ(offsets_fetched().size(), 5);
    EXPECT_EQ(read_file(repository / "blobs" / (weights_digest + ".incomplete")), weights.substr(0, 10'010));
    progress = {};
    EXPECT_EQ(files_in(resolve()), model);
}

TEST_F(Hub, PartsSurviveDroppedConnectionsAndExpiredAddressesButNotARefusal) {
    settings.part_bytes = 20'000;
    settings.connections = 1;
    int count = 0;
    hub.storage.tamper("", 99, [&](Reply& reply) {
        if (++count % 4 == 0) reply = {403, {}, "expired"};
        if (count % 4 == 1) reply.cut_after = 777;
    });
    EXPECT_EQ(files_in(resolve()), model);

    fs::remove_all(repository);
    settings.connections = 4;
    hub.storage.tamper("", 99, [](Reply& reply) {
        if (reply.headers.at(0).starts_with("Content-Range: bytes 60000-")) reply = {403};
    });
    EXPECT_TRUE(refused(Status::network, {"model.safetensors", "403"}));
    expect_nothing_looks_whole();
}

TEST_F(Hub, AServerThatIgnoresRangesIsNotAskedForEachPart) {
    settings.part_bytes = 10'000;
    hub.storage.tamper("", 99, [&](Reply& reply) { reply = {.body = weights}; });
    EXPECT_EQ(files_in(resolve()), model);
    EXPECT_EQ(offsets_fetched(), (Offsets{0, 10'000}));
}

TEST_F(Hub, ResumesAfterDroppedConnectionsForAsLongAsBytesArrive) {
    hub.storage.tamper("", 4, [](Reply& reply) { reply.cut_after = 50'000; });
    EXPECT_EQ(files_in(resolve()), model);
    EXPECT_EQ(offsets_fetched(), (Offsets{0, 50'000, 100'000, 150'000, 200'000}));
}

TEST_F(Hub, GivesUpWhenNoBytesArrive) {
    hub.storage.tamper("", 99, [](Reply& reply) { reply.cut_after = 0; });
    EXPECT_TRUE(refused(Status::network, {"model.safetensors", "3 attempts"}));
    EXPECT_EQ(offsets_fetched().size(), 3);
    expect_nothing_looks_whole();
}

TEST_F(Hub, LeavesAStalledConnection) {
    settings.stall_limit = 1s;
    hub.storage.tamper("", 1, [](Reply& reply) { reply = {.body = reply.body, .cut_after = 10, .then_stall = true}; });
    EXPECT_EQ(files_in(resolve()), model);
    EXPECT_EQ(offsets_fetched(), (Offsets{0, 10}));
}

TEST_F(Hub, TheCallbackCancelsAndTheNextRunResumes) {
    hub.storage.tamper("", 1,
                       [](Reply& reply) { reply = {.body = reply.body, .cut_after = 1234, .then_stall = true}; });
    progress = [](const DownloadState& state) {
        if (state.done == 5 + 1234) throw Error(Status::cancelled, "enough");
    };
    EXPECT_TRUE(refused(Status::cancelled, {"enough"}));
    expect_nothing_looks_whole();
    progress = {};
    EXPECT_EQ(files_in(resolve()), model);
    EXPECT_EQ(offsets_fetched(), (Offsets{0, 1234}));
}

TEST_F(Hub, ResumesFromAServerThatIgnoresRanges) {
    leave_partial(weights.substr(0, 70'000));
    hub.storage.tamper("", 1, [&](Reply& reply) { reply = {.body = weights}; });
    EXPECT_EQ(files_in(resolve()), model);
    EXPECT_EQ(offsets_fetched(), Offsets{70'000});
}

TEST_F(Hub, ChecksWhatAnEarlierRunLeft) {
    for (const std::string& left : {weights, std::string(1000, '\0'), weights + "x"}) {
        fs::remove_all(repository);
        leave_partial(left);
        EXPECT_EQ(files_in(resolve()), model);
    }
    EXPECT_EQ(offsets_fetched(), (Offsets{1000, 0, 0}));
}

TEST_F(Hub, KeepsNothingThatIsNotWhatTheHubLists) {
    hub.site.tamper("content/config.json", 1, [](Reply& reply) { reply.body = "[]"; });
    EXPECT_TRUE(refused(Status::network, {"config.json", "checksum"}));
    hub.storage.tamper("", 1, [](Reply& reply) { reply.body[777] ^= 1; });
    EXPECT_TRUE(refused(Status::network, {"model.safetensors", "checksum"}));
    hub.storage.tamper("", 1, [](Reply& reply) { reply.body += "more"; });
    EXPECT_TRUE(refused(Status::network, {"more than the 300000 bytes"}));
    hub.storage.tamper("", 1, [](Reply& reply) { reply = {206, {"Content-Range: bytes 1-2/3"}, "ab"}; });
    EXPECT_TRUE(refused(Status::network, {"bytes 1-2/3"}));
    expect_nothing_looks_whole();
    EXPECT_EQ(files_in(resolve()), model);
}

}  // namespace
}  // namespace kerf::test
