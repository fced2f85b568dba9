// The cache: its layout, its revisions, and what other programs have left in it.
#include "base/os/disk.h"
#include "tests/runtime/hub/hub_fixture.h"

namespace kerf::test {
namespace {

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

}  // namespace
}  // namespace kerf::test
