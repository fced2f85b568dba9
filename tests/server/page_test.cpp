// How the chat page is served. tests/clients/check_page.py uses it in a browser.
#include "base/os/files.h"
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

TEST(Page, NeedsNoKeyButAllThatItAsksForDoes) {
    const ScriptedModel model;
    const Server server(model.path(), {"--api-key", "secret"});
    const HttpResponse page = server.get("/?from=bookmark");
    EXPECT_EQ(page.headers.at("Content-Type"), "text/html; charset=utf-8");
    const std::string& policy = page.headers.at("Content-Security-Policy");
    EXPECT_TRUE(mentions(policy, {"default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"}));
    EXPECT_FALSE(mentions(policy, {"unsafe"}) || mentions(policy, {"http"}) || mentions(policy, {"*"}));
    for (const char* path : {"/status", "/metrics", "/v1/models"}) EXPECT_TRUE(is_error(server.get(path), 401));
    EXPECT_TRUE(is_error(server.exchange(http_request("GET", "/", "", "Host: other.test\r\n")), 403));
}

TEST(Page, HasEveryFileThatItNamesAndNoOther) {
    const ScriptedModel model;
    const Server server(model.path());
    for (const fs::path& file : fs::directory_iterator("server/page")) {
        if (file.extension() == ".txt") continue;
        EXPECT_TRUE(server.get("/page/" + file.filename().string()).body == read_text_file(file)) << file;
    }

    int scripts = 0;
    for (const std::string& word : split(server.get("/").body, '"')) {
        if (!word.starts_with("page/") || !word.ends_with(".js")) continue;
        const HttpResponse script = server.get("/" + word);
        EXPECT_TRUE(script.status == 200 && script.headers.at("Content-Type").starts_with("text/javascript")) << word;
        ++scripts;
    }
    EXPECT_EQ(scripts, 5);
    for (const char* path : {"/page/", "/page/CMakeLists.txt", "/page/../page.cpp"})
        EXPECT_TRUE(is_error(server.get(path), 404)) << path;
    EXPECT_TRUE(is_error(server.post("/", 1), 405));
}

}  // namespace
}  // namespace kerf::test
