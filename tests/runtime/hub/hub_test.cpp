#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "base/os/disk.h"
#include "runtime/hub/model_name.h"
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

TEST_F(Hub, ReturnsALocalPathAsItIs) {
    const fs::path file = home.write("my modèl.gguf", "");
    EXPECT_EQ(resolve(file), file);
    EXPECT_EQ(resolve("tests/data"), "tests/data");
    EXPECT_TRUE(fails_with(Status::invalid_argument, {"local path"}, [&] { pull_model(file, {}, settings); }));
    EXPECT_TRUE(hub.site.requests().empty());
}

TEST_F(Hub, NamesAMistypedPathWithoutAskingTheHub) {
    for (const char* typed : {"./absent", "../absent", "absent", "a/b/c", "models/x.gguf", "org/a--b", "org/", "a b/c"})
        EXPECT_TRUE(refused(Status::not_found, {"no file or folder", typed}, typed));
    EXPECT_TRUE(refused(Status::invalid_argument, {"\"org/name\""}, "hf.co/org/name/blob/main/tuned.safetensors"));
    for (const char* typed : {"org/name@", "org/name@../../x", "org/name@/etc", "hf.co/org/name/tree/%2E%2E"})
        EXPECT_TRUE(refused(Status::invalid_argument, {"a branch"}, typed));
    EXPECT_TRUE(refused(Status::invalid_argument, {"Q4_K_M"}, "org/name:"));
    EXPECT_TRUE(hub.site.requests().empty());
}

TEST(ModelName, IsReadAsPeoplePasteIt) {
    const Files spellings = {
        {"org/name@main:Q8_0", "org/name:Q8_0"},
        {"org/name@refs/pr/1:a/b.gguf", "org/name@refs/pr/1:a/b.gguf"},
        {"hf.co/org/name:Q8_0", "org/name:Q8_0"},
        {"hf.co/org/name:latest", "org/name"},
        {"hf://org/name@refs/pr/1", "org/name@refs/pr/1"},
        {"https://huggingface.co/org/name/?library=x", "org/name"},
        {"huggingface.co/org/name/tree/refs%2Fpr%2F1", "org/name@refs/pr/1"},
        {"https://huggingface.co/org/name/tree/main/Q8_0", "org/name:Q8_0"},
        {"https://hf.co/org/name/resolve/v2/a%20b.gguf?download=true", "org/name@v2:a b.gguf"},
        {"hf.co/org/name/blob/main/Q8_0/m-00002-of-00002.gguf", "org/name:Q8_0/m-00001-of-00002.gguf"}};
    for (const auto& [pasted, usual] : spellings) EXPECT_EQ(ModelName::parse(pasted).spelling(), usual);
}

TEST_F(Hub, FillsTheStandardCache) {
    const fs::path folder = resolve();
    EXPECT_EQ(folder, repository / "snapshots" / commit);
    EXPECT_EQ(files_in(folder), model);
    EXPECT_EQ(fs::read_symlink(folder / "model.safetensors"), "../../blobs/" + weights_digest);
    // As `git hash-object` gives it.
    EXPECT_EQ(fs::read_symlink(folder / "config.json"), "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");
    EXPECT_EQ(read_file(repository / "refs" / "main"), commit);
    EXPECT_EQ(files_in(repository / "blobs").size(), model.size());
}

TEST_F(Hub, FetchesOnlyWhatTheModelNeeds) {
    const Files needed = {
        {"config.json", "{}"},
        {"hf_quant_config.json", "q"},
        {"chat_template.jinja", "t"},
        {"additional_chat_templates/tool_use.jinja", "u"},
        {"model.safetensors.index.json", R"({"weight_map": {"a": "a.safetensors", "b": "b #é.safetensors"}})"},
        {"a.safetensors", "a"},
        {"b #é.safetensors", "b"}};
    hub.publish(merged(needed, {{"consolidated.safetensors", "1"},
                                {"original/model.safetensors", "2"},
                                {"onnx/config.json", "3"},
                                {"pytorch_model.bin", "4"},
                                {"model-Q4_K_M.gguf", "5"},
                                {"README.md", "6"}}));
    EXPECT_EQ(files_in(resolve()), needed);
}

TEST_F(Hub, PassesOverAnIndexLeftFromBeforeQuantizing) {
    const Files files =
        merged(model, {{"model.safetensors.index.json", R"({"weight_map": {"a": "gone.safetensors"}})"}});
    hub.publish(files);
    EXPECT_EQ(files_in(resolve()), files);
}

TEST_F(Hub, QuantPicksAGguf) {
    Files files;
    for (const char* name : {"m-Q4_K_M", "m-UD-Q4_K_M", "m-UD-Q5_K_XL", "m-BF16", "m.f16", "mmproj-F16", "mmproj-BF16",
                             "m-Q2_K", "m-Q2_K_L", "Q8_0/m-Q8_0-00001-of-00002", "Q8_0/m-Q8_0-00002-of-00002",
                             "m-Q6_K-00001-of-00002", "mtp-m-Q8_0", "dflash-m-Q8_0", "eagle3-m-Q8_0"})
        files[name + std::string(".gguf")] = name;
    const fs::path snapshot = repository / "snapshots" / hub.publish(files);

    EXPECT_EQ(resolve("org/name:Q8_0"), snapshot / "Q8_0/m-Q8_0-00001-of-00002.gguf");
    Files fetched(files.begin(), files.find("dflash-m-Q8_0.gguf"));
    for (const char* extra : {"mmproj-F16.gguf", "mtp-m-Q8_0.gguf"}) fetched.insert(*files.find(extra));
    EXPECT_EQ(files_in(snapshot), fetched);
    const Files picks = {
        {"", "m-Q4_K_M"},  {":q4_k_m", "m-Q4_K_M"}, {":UD-Q4_K_M", "m-UD-Q4_K_M"}, {":Q5_K_XL", "m-UD-Q5_K_XL"},
        {":F16", "m.f16"}, {":Q2_K", "m-Q2_K"},     {":m-BF16.gguf", "m-BF16"},    {":mtp-m-Q8_0.gguf", "mtp-m-Q8_0"}};
    for (const auto& [quant, content] : picks) EXPECT_EQ(read_file(resolve("org/name" + quant)), content);

    EXPECT_TRUE(refused(Status::not_found, {"Q3_K_S", "m-BF16.gguf"}, "org/name:Q3_K_S"));
    EXPECT_TRUE(refused(Status::not_found, {"no GGUF file"}, "org/name:" + std::string(100, 'x')));
    EXPECT_TRUE(refused(Status::invalid_argument, {"several", "m-UD-Q5_K_XL.gguf"}, "org/name:UD"));
    EXPECT_TRUE(refused(Status::not_found, {"m-Q6_K-00002-of-00002.gguf"}, "org/name:Q6_K"));
}

TEST_F(Hub, SaysWhyARepositoryHoldsNoModel) {
    EXPECT_TRUE(refused(Status::not_found, {"no GGUF files"}, "org/name:Q4_0"));
    hub.publish({{"config.json", "{}"}, {"pytorch_model.bin", "x"}});
    EXPECT_TRUE(refused(Status::unsupported, {"safetensors"}));
    hub.publish({{"adapter_config.json", "{}"}, {"adapter_model.bin", "x"}});
    EXPECT_TRUE(refused(Status::unsupported, {"adapter_model.safetensors"}));
    EXPECT_TRUE(hub.site.requests("resolve").empty());
}

TEST_F(Hub, WeightsAreNotRunWithoutTheAdapterBesideThem) {
    for (const char* adapter : {"adapter_model.safetensors", "adapter_model.bin"}) {
        hub.publish(
            {{"config.json", "{}"}, {"model.safetensors", "base"}, {"adapter_config.json", "{}"}, {adapter, "x"}});
        EXPECT_TRUE(refused(Status::unsupported, {adapter, "merged", "model.safetensors"}));
    }
    EXPECT_TRUE(hub.site.requests("resolve").empty());

    // A merged release often keeps the adapter's config.
    hub.publish({{"config.json", "{}"}, {"model.safetensors", "merged"}, {"adapter_config.json", "{}"}});
    EXPECT_EQ(read_file(resolve() / "model.safetensors"), "merged");
}

TEST_F(Hub, ACompleteCacheNeedsNoNetwork) {
    const fs::path folder = resolve();
    const size_t requests = hub.site.requests().size();
    EXPECT_EQ(resolve(), folder);
    fs::remove_all(repository / "trees");  // as transformers leaves a cache
    EXPECT_EQ(resolve(), folder);
    EXPECT_EQ(hub.site.requests().size(), requests);
}

TEST_F(Hub, MendsACacheThatLacksAFile) {
    const fs::path folder = resolve();
    fs::resize_file(repository / "blobs" / weights_digest, 10);
    EXPECT_EQ(files_in(resolve()), model);
    fs::remove_all(repository / "trees");
    fs::remove(fs::canonical(folder / "tokenizer.json"));
    EXPECT_EQ(files_in(resolve()), model);
    fs::resize_file(repository / "trees" / (commit + ".json"), 10);
    EXPECT_EQ(files_in(resolve()), model);
}

TEST_F(Hub, OfflineUsesTheCacheAlone) {
    settings.offline = true;
    EXPECT_TRUE(refused(Status::not_found, {"HF_HUB_OFFLINE"}));
    EXPECT_TRUE(fails_with(Status::network, {"HF_HUB_OFFLINE"}, [&] { pull(); }));
    EXPECT_TRUE(hub.site.requests().empty());

    settings.offline = false;
    const fs::path folder = resolve();
    settings.offline = true;
    EXPECT_EQ(resolve(), folder);
    fs::remove(repository / "blobs" / weights_digest);
    EXPECT_TRUE(refused(Status::not_found, {"model.safetensors is missing"}));
}

TEST_F(Hub, PullFetchesWhatChangedAndKeepsTheOldRevisionUntilThen) {
    const fs::path old_folder = resolve();
    const Files newer = merged(model, {{"tokenizer.json", "[2]"}});
    hub.publish(newer);
    hub.site.tamper("tokenizer.json", 99, [](Reply& reply) { reply = {503}; });
    EXPECT_TRUE(fails_with(Status::network, {"tokenizer.json", "503"}, [&] { pull(); }));
    EXPECT_EQ(resolve(), old_folder);

    hub.site.tamper("", 0, {});
    EXPECT_EQ(files_in(pull()), newer);
    EXPECT_EQ(files_in(resolve()), newer);
    EXPECT_EQ(files_in(old_folder), model);
    EXPECT_EQ(offsets_fetched(), Offsets{0});
}

TEST_F(Hub, PullingOneQuantKeepsAnotherUsableOffline) {
    hub.publish({{"m-Q4_0.gguf", "4"}});
    resolve("org/name:Q4_0");
    hub.publish({{"m-Q4_0.gguf", "4"}, {"m-Q8_0.gguf", "8"}});
    resolve("org/name:Q8_0");
    settings.offline = true;
    EXPECT_EQ(read_file(resolve("org/name:Q4_0")), "4");
}

TEST_F(Hub, ACacheWithoutAListingIsSearchedThroughItsFoldersButNotTheirLinks) {
    const fs::path snapshot = repository / "snapshots" / hub.publish({{"Q8_0/m-Q8_0.gguf", "8"}});
    resolve("org/name:Q8_0");
    fs::remove_all(repository / "trees");
    fs::create_directory_symlink(".", snapshot / "loop");
    settings.offline = true;
    EXPECT_EQ(resolve("org/name:Q8_0"), snapshot / "Q8_0/m-Q8_0.gguf");
}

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

TEST_F(Hub, VerifyingFetchesWhatIsDamagedAndNothingElse) {
    const fs::path folder = resolve();
    pull("org/name", Verify::yes);
    EXPECT_EQ(offsets_fetched(), Offsets{0});
    EXPECT_EQ(warnings, "");

    std::string flipped = weights;
    flipped.back() ^= 1;
    home.write("hub/models--org--name/blobs/" + weights_digest, flipped);
    fs::remove(folder / "config.json");
    home.write(folder.lexically_relative(home.path()) / "config.json", "[]");  // as an editor saves it
    EXPECT_NE(files_in(pull()), model);
    EXPECT_EQ(files_in(pull("org/name", Verify::yes)), model);
    EXPECT_TRUE(mentions(warnings, {"model.safetensors", "config.json", "damaged"}));
    EXPECT_EQ(hub.site.requests("content/tokenizer.json").size(), 1);
}

TEST_F(Hub, ARevisionIsKeptApartFromTheMainBranch) {
    const Files tuned = merged(model, {{"model.safetensors", "tuned"}}),
                newer = merged(model, {{"config.json", "{ }"}});
    const std::string on_branch = hub.publish(tuned, "refs/pr/7");
    hub.publish(newer);
    EXPECT_EQ(files_in(resolve("org/name@refs/pr/7")), tuned);
    EXPECT_EQ(read_file(repository / "refs/refs/pr/7"), on_branch);
    EXPECT_EQ(files_in(resolve("org/name@" + commit)), model);
    EXPECT_TRUE(refused(Status::not_found, {"revision", "v9", "branches"}, "org/name@v9"));

    settings.offline = true;
    EXPECT_EQ(files_in(resolve("org/name@refs/pr/7")), tuned);
    EXPECT_EQ(files_in(resolve("org/name@" + on_branch)), tuned);
    EXPECT_TRUE(refused(Status::not_found, {"HF_HUB_OFFLINE"}));
    settings.offline = false;
    EXPECT_EQ(files_in(resolve()), newer);
}

TEST_F(Hub, ACachedModelOutlastsAnotherProgramsFetchingOneNewerFile) {
    const fs::path folder = resolve();
    const std::string newer = hub.publish(merged(model, {{"model.safetensors", "changed"}}));
    home.write("hub/models--org--name/snapshots/" + newer + "/config.json", "{}");
    home.write("hub/models--org--name/refs/main", newer);
    const size_t requests = hub.site.requests().size();
    for (const bool offline : {true, false}) {
        settings.offline = offline;
        EXPECT_EQ(resolve(), folder);
    }
    EXPECT_EQ(hub.site.requests().size(), requests);
    EXPECT_TRUE(mentions(warnings, {"later revision"}));
    EXPECT_EQ(read_file(pull() / "model.safetensors"), "changed");

    fs::remove_all(repository / "refs");  // as huggingface_hub leaves a commit that was pinned
    settings.offline = true;
    EXPECT_TRUE(fs::exists(resolve() / "model.safetensors"));
}

TEST_F(Hub, AnotherProgramsQuantDoesNotBecomeTheDefault) {
    const Files files = {{"m-Q4_K_M.gguf", "4"}, {"m-Q8_0.gguf", "8"}};
    hub.publish(files);
    resolve();
    const std::string newer = hub.publish(files);
    home.write("hub/models--org--name/snapshots/" + newer + "/m-Q8_0.gguf", "8");
    home.write("hub/models--org--name/refs/main", newer);
    EXPECT_EQ(read_file(resolve()), "4");
}

TEST_F(Hub, TakesARepositoryThatUsesSha256) {
    hub.use_sha256();
    const fs::path folder = repository / "snapshots" / hub.publish(model);
    EXPECT_EQ(resolve(), folder);
    // As `git hash-object` gives it there.
    EXPECT_EQ(fs::read_symlink(folder / "config.json").filename(),
              "f1763e2b60578aec547424aecd0574d432968c9d845353fcdc2e1ecb809596d2");
    settings.offline = true;
    EXPECT_EQ(files_in(resolve()), model);
}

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

TEST_F(Hub, WaitsVisiblyForARateLimitsWindow) {
    std::atomic<bool> cancel = false;
    settings.cancel = &cancel;
    settings.on_warning = [&](const std::string& warning) { warnings = warning, cancel = true; };
    hub.site.tamper("tree", 1, [](Reply& reply) { reply = {429, {R"(RateLimit: "api";r=0;t=300)"}}; });
    EXPECT_TRUE(refused(Status::cancelled, {}));
    EXPECT_TRUE(mentions(warnings, {"limiting requests", "waiting 300 seconds"}));
    cancel = false;
    hub.site.tamper("tree", 1, [](Reply& reply) { reply = {429, {"Retry-After: 3600"}}; });
    EXPECT_TRUE(refused(Status::network, {"429", "3600 seconds", "HF_TOKEN"}));
    hub.site.tamper("tree", 1, [](Reply& reply) { reply = {429, {R"(RateLimit: "api";r=400;t=200)"}}; });
    EXPECT_EQ(model_status("org/name", settings).size, weights.size() + 5);
    hub.site.tamper("tree", 2, [](Reply& reply) { reply = {429, {"Retry-After: 0"}, "slow down"}; });
    hub.storage.tamper("", 2, [](Reply& reply) { reply = {429, {}, "slow down"}; });
    EXPECT_EQ(files_in(resolve()), model);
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

TEST_F(Hub, TheTokenGoesToTheHubAlone) {
    settings.token = "hf_made_up";
    resolve();
    for (const Request& request : hub.site.requests()) EXPECT_EQ(request.authorization, "Bearer hf_made_up");
    ASSERT_EQ(hub.storage.requests().size(), 1);
    EXPECT_EQ(hub.storage.requests()[0].authorization, "");

    hub.site.tamper("tree", 2,
                    [&](Reply& reply) { reply.headers = {"Link: <" + hub.storage.url() + "/2>; rel=\"next\""}; });
    EXPECT_TRUE(fails_with(Status::not_found, {"404"}, [&] { pull(); }));
    EXPECT_EQ(hub.storage.requests().at(1).authorization, "");
}

TEST_F(Hub, TheTokenFollowsAMirrorsRedirectToTheHubAndIsSaidToExpire) {
    settings.token = "hf_made_up";
    settings.official_endpoints = {hub.storage.url()};
    resolve();
    EXPECT_EQ(hub.storage.requests().at(0).authorization, "Bearer hf_made_up");
    hub.site.tamper("revision", 1, [](Reply& reply) { reply = {401}; });
    EXPECT_TRUE(fails_with(Status::not_found, {"expired", "hf auth login"}, [&] { pull(); }));
}

TEST_F(Hub, AMirrorMayListOnlyBranches) {
    hub.site.tamper("tree/" + commit, 1, [](Reply& reply) { reply = {404}; });
    EXPECT_EQ(files_in(pull()), model);
    hub.site.tamper("tree/" + commit, 1, [](Reply& reply) { reply = {404}; });
    EXPECT_TRUE(fails_with(Status::not_found, {"file list", "404"}, [&] { pull("org/name@" + commit); }));
}

TEST_F(Hub, FollowsRedirectsOnlySoFar) {
    hub.site.tamper("", 99, [](Reply& reply) { reply = {302, {"Location: /again"}}; });
    EXPECT_TRUE(refused(Status::network, {"redirects"}));
    const std::string file = home.write("local", "{}");
    hub.site.tamper("", 1, [&](Reply& reply) { reply = {302, {"Location: file://" + file}}; });
    EXPECT_TRUE(refused(Status::network, {"not an http"}));
}

TEST_F(Hub, NamesMissingAndGatedRepositories) {
    EXPECT_TRUE(refused(Status::not_found, {"org/nmae", "spelling", "HF_TOKEN"}, "org/nmae"));
    EXPECT_FALSE(fs::exists(settings.cache));
    hub.site.tamper("resolve", 1, [](Reply& reply) { reply = {401, {"X-Error-Code: GatedRepo"}}; });
    EXPECT_TRUE(refused(Status::not_found, {"gated", hub.site.url() + "/org/name", "HF_TOKEN"}));
    hub.site.tamper("tree", 2, [&](Reply& reply) { reply.body.replace(reply.body.find(weights_digest), 64, 64, '*'); });
    EXPECT_TRUE(refused(Status::not_found, {"gated"}));
}

TEST_F(Hub, NoNameLeadsOutOfTheSnapshot) {
    const std::string outside = home.path() / "out.gguf";
    for (const std::string& path : {outside, std::string("../../../../out.gguf"), std::string("\x1b[2J.gguf")}) {
        hub.publish({{path, "x"}});
        EXPECT_TRUE(refused(Status::bad_file, {"unsafe name"})) << path;
    }
    hub.publish({{"config.json", "{}"},
                 {"model.safetensors.index.json", R"({"weight_map": {"a": "../out.safetensors"}})"},
                 {"../out.safetensors", "x"}});
    EXPECT_TRUE(refused(Status::bad_file, {"../out.safetensors"}));

    hub.publish(model);
    hub.site.tamper("revision", 1, [](Reply& reply) { reply.body = R"({"sha": "../.."})"; });
    EXPECT_TRUE(refused(Status::bad_file, {"commit"}));
    hub.site.tamper("tree", 2, [&](Reply& reply) { reply.body.replace(reply.body.find(weights_digest), 3, "../"); });
    EXPECT_TRUE(refused(Status::bad_file, {"malformed"}));
    EXPECT_FALSE(fs::exists(outside));
    EXPECT_TRUE(hub.storage.requests().empty());
}

TEST(HubSettings, FollowTheVariablesOfHuggingfaceHub) {
    const test::TempFolder home;
    home.write(".cache/huggingface/token", "hf_from_file\n");
    std::map<std::string, std::string> cleared{{"HOME", home.path()}};
    for (const char* name : {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_ENDPOINT",
                             "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT",
                             "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"})
        cleared[name] = "";
    const ScopedEnvironment bare(cleared);
    const auto with = [](const std::map<std::string, std::string>& values) {
        const ScopedEnvironment changed(values);
        return HubSettings::from_environment();
    };

    EXPECT_EQ(with({}).cache, home.path() / ".cache/huggingface/hub");
    EXPECT_EQ(with({{"XDG_CACHE_HOME", "~/x"}}).cache, home.path() / "x/huggingface/hub");
    EXPECT_EQ(with({{"XDG_CACHE_HOME", "~/x"}, {"HF_HOME", "~/h"}}).cache, home.path() / "h/hub");
    EXPECT_EQ(with({{"HF_HOME", "~/h"}, {"HF_HUB_CACHE", "~/c"}}).cache, home.path() / "c");
    EXPECT_EQ(with({{"HOME", ""}}).cache, "");
    EXPECT_EQ(with({}).token, "hf_from_file");
    EXPECT_EQ(with({{"HF_TOKEN", " hf_set\n"}}).token, "hf_set");
    EXPECT_EQ(with({{"HF_HOME", "~/h"}}).token, "");
    EXPECT_EQ(with({}).endpoint, "https://huggingface.co");
    EXPECT_EQ(with({{"HF_ENDPOINT", "https://mirror.example/"}}).endpoint, "https://mirror.example");
    EXPECT_TRUE(with({{"HF_HUB_OFFLINE", "True"}}).offline);
    EXPECT_FALSE(with({{"HF_HUB_OFFLINE", "0"}}).offline);
    EXPECT_EQ(with({{"HF_HUB_DOWNLOAD_TIMEOUT", "300"}}).stall_limit, 300s);
    EXPECT_EQ(with({{"HF_HOME", "$HOME/a${HOME}/$KERF_UNSET/${HOME$"}}).cache,
              text("{0}/a{0}/$KERF_UNSET/${{HOME$/hub", home.path().string()));
    EXPECT_EQ(with({{"HUGGING_FACE_HUB_TOKEN", "hf_old"}}).token, "hf_old");
    EXPECT_EQ(with({{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"}}).token, "");
    EXPECT_TRUE(with({{"TRANSFORMERS_OFFLINE", "1"}}).offline);

    const HubSettings given = HubSettings::from_environment({.cache = "/app/models", .token = "", .offline = true});
    EXPECT_EQ(std::tuple(given.cache, given.token, given.offline), std::tuple("/app/models", "", true));
}

}  // namespace
}  // namespace kerf::test
