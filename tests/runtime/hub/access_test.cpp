// Tokens, mirrors, redirects and the hub's refusals.
#include "tests/runtime/hub/hub_fixture.h"

namespace kerf::test {
namespace {

using namespace std::chrono_literals;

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
