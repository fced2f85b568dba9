#include "runtime/hub/hub.h"

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <random>

#include "base/os/disk.h"
#include "base/os/files.h"
#include "base/os/machine.h"
#include "tests/runtime/hub/mock_hub.h"
#include "tests/support/support.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::fails_with, test::MockHub, test::Reply, test::Request;
using Files = MockHub::Files;

std::string noise(size_t size) {
    std::mt19937 random(size);
    std::string bytes;
    while (bytes.size() < size) bytes += static_cast<char>(random());
    return bytes;
}

Files files_in(const fs::path& folder) {
    Files files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
        if (!entry.is_directory()) files[entry.path().lexically_relative(folder)] = read_file(entry.path());
    return files;
}

Files merged(Files files, const Files& more) {
    for (const auto& [path, content] : more) files[path] = content;
    return files;
}

// Sets variables, or unsets those given an empty value, until it goes out of scope.
class ScopedEnvironment {
public:
    explicit ScopedEnvironment(const std::map<std::string, std::string>& values) {
        for (const auto& [name, value] : values) before_[name] = environment(name.c_str()).value_or("");
        apply(values);
    }
    ~ScopedEnvironment() { apply(before_); }

private:
    static void apply(const std::map<std::string, std::string>& values) {
        for (const auto& [name, value] : values)
            value.empty() ? ::unsetenv(name.c_str()) : ::setenv(name.c_str(), value.c_str(), 1);
    }
    std::map<std::string, std::string> before_;
};

class Hub : public ::testing::Test {
protected:
    fs::path resolve(const std::string& name = "org/name") { return resolve_model(name, progress, settings); }
    fs::path pull() { return pull_model("org/name", progress, settings); }

    ::testing::AssertionResult refused(Status status, std::initializer_list<std::string_view> words,
                                       const std::string& name = "org/name") {
        return fails_with(status, words, [&] { resolve(name); });
    }

    void leave_partial(const std::string& content) const {
        home.write("hub/models--org--name/blobs/" + weights_digest + ".incomplete", content);
    }

    std::vector<size_t> offsets_fetched() const {
        std::vector<size_t> offsets;
        for (const Request& request : hub.storage.requests()) offsets.push_back(request.first_byte);
        return offsets;
    }

    void expect_nothing_looks_whole() const {
        EXPECT_FALSE(fs::exists(repository / "blobs" / weights_digest));
        EXPECT_FALSE(fs::is_symlink(repository / "snapshots" / commit / "model.safetensors"));
        EXPECT_FALSE(fs::exists(repository / "refs" / "main"));
    }

    const ScopedEnvironment no_proxy{{{"no_proxy", "*"}}};
    const test::TempFolder home;
    const fs::path repository = home.path() / "hub" / "models--org--name";
    const std::string weights = noise(300'000), weights_digest = MockHub::digest("model.safetensors", weights);
    const Files model = {{"config.json", "{}"},
                         {"tokenizer.json", "[1]"},
                         {"tokenizer_config.json", ""},
                         {"model.safetensors", weights}};
    MockHub hub;
    std::string commit = hub.publish(model);
    HubSettings settings{
        .cache = home.path() / "hub", .endpoint = hub.site.url(), .attempts = 3, .first_retry_delay = 1ms};
    DownloadProgress progress;
};

using Offsets = std::vector<size_t>;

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
    EXPECT_TRUE(refused(Status::invalid_argument, {"\"org/name\""}, "hf.co/org/name/tree/main"));
    EXPECT_TRUE(refused(Status::invalid_argument, {"Q4_K_M"}, "org/name:"));
    EXPECT_TRUE(hub.site.requests().empty());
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
    for (const char* name :
         {"m-Q4_K_M", "m-UD-Q4_K_M", "m-UD-Q5_K_XL", "m-BF16", "m.f16", "mmproj-F16", "mmproj-BF16", "m-Q2_K",
          "m-Q2_K_L", "Q8_0/m-Q8_0-00001-of-00002", "Q8_0/m-Q8_0-00002-of-00002", "m-Q6_K-00001-of-00002"})
        files[name + std::string(".gguf")] = name;
    const fs::path snapshot = repository / "snapshots" / hub.publish(files);

    EXPECT_EQ(resolve("org/name:Q8_0"), snapshot / "Q8_0/m-Q8_0-00001-of-00002.gguf");
    Files fetched(files.begin(), files.find("m-BF16.gguf"));
    fetched.insert(*files.find("mmproj-F16.gguf"));
    EXPECT_EQ(files_in(snapshot), fetched);
    const Files picks = {
        {"", "m-Q4_K_M"},  {":q4_k_m", "m-Q4_K_M"}, {":UD-Q4_K_M", "m-UD-Q4_K_M"}, {":Q5_K_XL", "m-UD-Q5_K_XL"},
        {":F16", "m.f16"}, {":Q2_K", "m-Q2_K"},     {":m-BF16.gguf", "m-BF16"}};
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
    hub.publish({{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "x"}});
    EXPECT_TRUE(refused(Status::unsupported, {"adapter"}));
    EXPECT_TRUE(hub.site.requests("resolve").empty());
}

TEST_F(Hub, WeightsAreNotRunWithoutTheAdapterBesideThem) {
    for (const char* adapter : {"adapter_model.safetensors", "adapter_model.bin"}) {
        hub.publish(
            {{"config.json", "{}"}, {"model.safetensors", "base"}, {"adapter_config.json", "{}"}, {adapter, "x"}});
        EXPECT_TRUE(refused(Status::unsupported, {adapter, "would not apply", "model.safetensors"}));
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

TEST_F(Hub, ReportsEachFileFromItsStartToItsEnd) {
    leave_partial(weights.substr(0, 1000));
    std::vector<uint64_t> reports;
    progress = [&](const std::string& file, uint64_t done, uint64_t total) {
        EXPECT_EQ(total, model.at(file).size());
        EXPECT_EQ(done == total, fs::exists(repository / "snapshots" / commit / file));
        if (file == "model.safetensors") reports.push_back(done);
    };
    resolve();
    ASSERT_GE(reports.size(), 2);
    EXPECT_EQ(reports.front(), 1000);
    EXPECT_EQ(reports.back(), weights.size());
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
    progress = [](const std::string&, uint64_t done, uint64_t) {
        if (done == 1234) throw Error(Status::cancelled, "enough");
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

TEST_F(Hub, WaitsOutARateLimitUnlessItIsLong) {
    hub.site.tamper("tree", 1, [](Reply& reply) { reply = {429, {R"(RateLimit: "api";r=0;t=240)"}}; });
    EXPECT_TRUE(refused(Status::network, {"429", "240 seconds", "HF_TOKEN"}));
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
    const DownloadProgress second_progress = [&](const std::string&, uint64_t, uint64_t) {
        std::call_once(signalled, [&] { second_waits.set_value(); });
    };
    // The first pull holds the lock on the weights until the second has come upon it.
    progress = [&](const std::string& file, uint64_t, uint64_t) {
        if (file != "model.safetensors") return;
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

    hub.site.tamper("tree", 1,
                    [&](Reply& reply) { reply.headers = {"Link: <" + hub.storage.url() + "/2>; rel=\"next\""}; });
    EXPECT_TRUE(fails_with(Status::not_found, {"404"}, [&] { pull(); }));
    EXPECT_EQ(hub.storage.requests().at(1).authorization, "");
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
    hub.site.tamper("tree", 1, [&](Reply& reply) { reply.body.replace(reply.body.find(weights_digest), 64, 64, '*'); });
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
    hub.site.tamper("tree", 1, [&](Reply& reply) { reply.body.replace(reply.body.find(weights_digest), 3, "../"); });
    EXPECT_TRUE(refused(Status::bad_file, {"malformed"}));
    EXPECT_FALSE(fs::exists(outside));
    EXPECT_TRUE(hub.storage.requests().empty());
}

TEST(HubSettings, FollowTheVariablesOfHuggingfaceHub) {
    const test::TempFolder home;
    home.write(".cache/huggingface/token", "hf_from_file\n");
    std::map<std::string, std::string> cleared{{"HOME", home.path()}};
    for (const char* name : {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_ENDPOINT",
                             "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT"})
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
}

}  // namespace
}  // namespace kerf
