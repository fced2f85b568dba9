// The hub's replies to a pull. An input is {"name": MODEL, "replies": [{"status", "headers", "body"}, ...]}, which a
// server on loopback gives in order, whatever it is asked. That server is also the proxy for every address, so no
// redirect that a mutation makes can lead anywhere else.
#include <cstdlib>
#include <deque>

#include "base/json.h"
#include "base/os/disk.h"
#include "runtime/hub/hub.h"
#include "runtime/hub/library.h"
#include "runtime/hub/model_name.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/runtime/hub/mock_hub.h"
#include "tests/support/support.h"

namespace kerf::fuzz {
namespace {

using test::MockHub, test::Reply;

constexpr size_t kPartBytes = 64;

class ScriptedHub {
public:
    ScriptedHub() {
        for (const char* variable : {"no_proxy", "NO_PROXY"}) ::unsetenv(variable);
        for (const char* variable : {"http_proxy", "https_proxy"}) ::setenv(variable, server_.url().c_str(), 1);
    }

    const std::string& url() const { return server_.url(); }

    void play(std::deque<Reply> replies) {
        server_.forget_requests();
        const std::lock_guard lock(mutex_);
        replies_ = std::move(replies);
    }

private:
    Reply next() {
        const std::lock_guard lock(mutex_);
        if (replies_.empty()) return {404};
        Reply reply = std::move(replies_.front());
        replies_.pop_front();
        return reply;
    }

    std::mutex mutex_;
    std::deque<Reply> replies_;
    test::MockServer server_{[this](const test::Request&) { return next(); }};
};

Json reply(int status, const Json::Array& headers, const Json& body = "") {
    return Json::Object{{"status", status}, {"headers", headers}, {"body", body}};
}

Json entry(const std::string& path, const std::string& content) {
    Json file =
        Json::Object{{"type", "file"}, {"path", path}, {"size", content.size()}, {"oid", MockHub::digest("", content)}};
    if (!path.ends_with(".json")) file.set("lfs", Json::Object{{"oid", MockHub::digest(path, content)}});
    return file;
}

std::string input_of(const char* name, Json::Array replies) {
    replies.insert(replies.begin(), reply(200, {}, Json::Object{{"sha", std::string(40, 'a')}}));
    return Json(Json::Object{{"name", name}, {"replies", replies}}).dump();
}

Reply read_reply(const Json& given) {
    const Json& body = given["body"];
    Reply result{.status = static_cast<int>(given["status"].integer("status")),
                 .body = body.is_string() ? body.string("body") : body.dump()};
    for (const Json& header : given["headers"].array("headers")) result.headers.push_back(header.string("a header"));
    return result;
}

}  // namespace

std::vector<std::string> seeds() {
    const std::string index = R"({"weight_map": {"a": "a.safetensors"}})", part(kPartBytes, 'w');
    const Json::Array first_page{entry("config.json", "{}"), entry("model.safetensors.index.json", index)};
    return {input_of("org/name", {reply(200, {R"(Link: </more>; rel="next")"}, first_page),
                                  reply(200, {}, Json::Array{entry("a.safetensors", "a")}), reply(200, {}, index),
                                  reply(429, {R"(RateLimit: "api";r=1;t=9)", "Retry-After: 0"}), reply(200, {}, "{}"),
                                  reply(302, {"Location: /storage"}), reply(200, {}, "a")}),
            input_of("hf.co/org/name/blob/v1/Q8_0/m-Q8_0.gguf",
                     {reply(200, {}, Json::Array{entry("Q8_0/m-Q8_0.gguf", part + "end"), entry("mmproj.gguf", "t")}),
                      reply(503, {"X-Error-Code: Busy", "X-Error-Message: later"}), reply(200, {}, "t"),
                      reply(206, {"Content-Range: bytes 0-63/67"}, part),
                      reply(206, {"Content-Range: bytes 64-66/67"}, "end")})};
}

void parse(std::string_view input) {
    static ScriptedHub hub;
    const Json script = Json::parse(input, "the input");
    const std::string name = ModelName::parse(script["name"].string("name")).spelling();
    std::deque<Reply> replies;
    for (const Json& given : script["replies"].array("replies")) replies.push_back(read_reply(given));
    hub.play(std::move(replies));

    const test::TempFolder home;
    HubSettings settings{.cache = home.path() / "a/b/hub",
                         .endpoint = hub.url(),
                         .connections = 1,
                         .part_bytes = kPartBytes,
                         .stall_limit = std::chrono::seconds(1),
                         .attempts = 2,
                         .first_retry_delay = {},
                         .on_warning = [](const std::string&) { throw Error(Status::cancelled, "it would wait"); }};
    std::filesystem::path pulled;
    const auto check_cache = [&] {
        for (const std::string& path : files_under(home.path())) KERF_ASSERT(path.starts_with("a/b/hub/"));
        list_models(settings);
    };
    try {
        pulled = pull_model(name, {}, settings);
    } catch (const Error&) {
        check_cache();
        throw;
    }
    check_cache();
    settings.offline = true;
    KERF_ASSERT(find_on_disk(name, settings) == pulled);
    remove_model(name, settings);
}

}  // namespace kerf::fuzz
