// A server with no MODEL: which models it offers, loads and unloads, and what requests see meanwhile.
#include <csignal>
#include <fstream>
#include <future>

#include "server/registry/room.h"
#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

namespace fs = std::filesystem;

// With this context, a reply that ignores the end token would take hours.
const Arguments kLoading = {"--ctx", "1000000", "--cache-tokens", "1000000", "--parallel", "2", "--draft", "off"};

Json to(const std::string& model, std::string_view fields = "{}") {
    Json body = chat("Hi", fields);
    body.set("model", model);
    return body;
}

Json endless(const std::string& model) { return to(model, R"({"ignore_eos": true, "stream": true})"); }
Json answer_of(const HttpResponse& response) { return response.choice()["message"]["content"]; }
Json status_of(const Server& server) { return server.get("/status").json()["models"]; }

// The models in that state, such as "org/a org/b".
std::string those(const Server& server, const char* state) {
    std::vector<std::string> names;
    const Json models = status_of(server);
    for (const Json& model : models.array("models"))
        if (model["state"] == state) names.push_back(model["name"].string("name"));
    return join(names, " ");
}

void await_state(const Server& server, const char* state, const std::string& names) {
    for (int tries = 0; those(server, state) != names; ++tries) {
        ASSERT_LT(tries, 60'000) << status_of(server).dump();
        ::usleep(10'000);
    }
}

class Models : public ::testing::Test {
protected:
    Models() {
        for (const char* name : {"a", "b", "c"}) add(name);
    }

    fs::path repository(const std::string& name) const { return cache_.path() / ("models--org--" + name); }
    fs::path folder(const std::string& name) const { return repository(name) / "snapshots" / commit_; }

    // Puts org/NAME in the cache. It answers "I am <NAME>".
    void add(const std::string& name) const {
        const ScriptedModel model({"I am ", "<" + name + ">", "<|im_end|>"});
        model.folder.write("tokenizer_config.json", "{}");
        fs::create_directories(folder(name));
        fs::copy(model.path(), folder(name));
        fs::create_directories(repository(name) / "refs");
        std::ofstream(repository(name) / "refs" / "main") << commit_;
    }

    Json planned_device() const {
        Arguments command = {KERF_PROGRAM, "plan", folder("a"), "--json", "--devices", "cpu", "-t", "1"};
        command.insert(command.end(), kLoading.begin(), kLoading.end());
        return Json::parse(run({command}).out, "the plan")["devices"].array("devices").at(0);
    }

    // With memory for that many of the models, and half of another.
    Server serve(int room, Arguments flags = {}) const {
        flags.insert(flags.end(), kLoading.begin(), kLoading.end());
        flags.insert(flags.end(), {"--memory", text("{}", planned_device()["total"].integer("") * (2 * room + 1) / 2)});
        return Server("", flags, {{"HF_HUB_CACHE", cache_.path()}, {"OLLAMA_MODELS", cache_.path() / "none"}});
    }

    static void expect_answer(const Server& server, const std::string& name) {
        EXPECT_EQ(answer_of(server.post(kChat, to("org/" + name))).dump(), text("\"I am <{}>\"", name));
    }

    const TempFolder cache_;
    const std::string commit_ = std::string(40, 'a');
};

TEST_F(Models, AreListedWithoutBeingLoadedAndFollowTheCache) {
    const Server server = serve(3);
    const auto ids = [&] {
        std::string found;
        const Json list = server.get("/v1/models").json();
        for (const Json& card : list["data"].array("data")) found += card["id"].string("id") + " ";
        return found;
    };
    EXPECT_EQ(ids(), "org/a org/b org/c ");
    EXPECT_TRUE(server.get("/v1/models/org%2Fb").json()["state"] == "unloaded");
    EXPECT_EQ(those(server, "loaded"), "");

    add("d");
    expect_answer(server, "d");
    EXPECT_TRUE(server.get("/v1/models/org/d").json()["max_model_len"] == 1000000);
    fs::remove_all(repository("b"));
    EXPECT_TRUE(is_error(server.post(kChat, to("org/b")), 404, {"no model"}));
    EXPECT_EQ(ids(), "org/a org/c org/d ");

    add("e");
    const std::string later(40, 'b');
    fs::rename(folder("e"), repository("c") / "snapshots" / later);
    std::ofstream(repository("c") / "refs" / "main") << later;
    EXPECT_TRUE(answer_of(server.post(kChat, to("org/c"))) == "I am <e>");
    EXPECT_TRUE(server.post(kChat, to("ORG/A")).json()["model"] == "org/a");
}

TEST_F(Models, ANameMayLackItsQuantizationWhileOnlyOneFits) {
    add("g");
    fs::remove_all(folder("g"));
    fs::create_directories(folder("g"));
    fs::copy("tests/data/models/llama/model.gguf", folder("g") / "g-F32.gguf");
    const Server server = serve(1);
    EXPECT_EQ(server.get("/v1/models/org/g").json()["id"].dump(), R"("org/g:F32")");

    fs::copy("tests/data/models/llama/model.gguf", folder("g") / "g-Q8_0.gguf");
    EXPECT_EQ(server.get("/v1/models/org%2Fg%3AQ8_0").status, 200);
    EXPECT_TRUE(is_error(server.post(kChat, to("org/g")), 404, {"any of org/g:F32, org/g:Q8_0"}));
}

TEST_F(Models, ARequestNamesNoPathAndNothingThatIsNotInTheCache) {
    const Server server = serve(3);
    for (const std::string& name : {folder("a").string(), fs::relative(folder("a")).string(), std::string("org/other"),
                                    std::string("org/a@other"), std::string("ollama:a"), std::string()})
        EXPECT_TRUE(is_error(server.post(kChat, to(name)), 404, {"no model", "org/a, org/b, org/c"})) << name;
    EXPECT_TRUE(is_error(server.post(kChat, chat("Hi")), 400, {"model is missing", "org/a"}));
    EXPECT_TRUE(is_error(server.post(kChat, chat("Hi", R"({"model": 1})")), 400, {"model", "string"}));
    EXPECT_EQ(those(server, "unloaded"), "org/a org/b org/c");
}

TEST_F(Models, TheLeastRecentlyUsedMakesRoomAndEachIsPlannedAsIfAlone) {
    Server server = serve(2);
    for (const char* name : {"a", "b", "a"}) expect_answer(server, name);
    EXPECT_EQ(those(server, "loaded"), "org/a org/b");
    expect_answer(server, "c");
    EXPECT_EQ(those(server, "loaded"), "org/a org/c");
    EXPECT_EQ(server.process().await_line("unloaded "), "org/b, to make room for org/c");

    const Json alone = planned_device(), beside = status_of(server).array("").at(2)["plan"]["devices"].array("").at(0);
    for (const char* use : {"name", "weights", "cache", "scratch"}) EXPECT_EQ(beside[use].dump(), alone[use].dump());
}

TEST_F(Models, AnIdleOneGoesBeforeOneThatIsReplying) {
    const Server server = serve(2);
    const auto running = server.begin(kChat, endless("org/a"));
    server.await_load(1, 0);
    for (const char* name : {"b", "c"}) expect_answer(server, name);
    EXPECT_EQ(those(server, "loaded"), "org/a org/c");
    server.await_load(1, 0);
}

TEST_F(Models, AReplyIsNotCutAndLaterRequestsDoNotOvertakeAWaitingOne) {
    Server server = serve(1);
    auto running = server.begin(kChat, endless("org/a"));
    server.await_load(1, 0);
    const auto other = server.begin(kChat, to("org/b", R"({"stream": true})"));
    await_state(server, "queued", "org/b");
    EXPECT_EQ(other->head().status, 200);
    EXPECT_EQ(other->piece(), ": keep-alive\n\n");
    const auto later = server.begin(kChat, to("org/a"));
    server.await_load(1, 2);
    EXPECT_EQ(those(server, "loaded"), "org/a");

    running.reset();
    HttpResponse stream;
    for (std::string piece = other->piece(); !piece.empty(); piece = other->piece()) stream.body += piece;
    EXPECT_TRUE(stream.chunks().at(2)["choices"].array("").at(0)["delta"]["content"] == " <b>") << stream.body;
    EXPECT_TRUE(answer_of(later->response()) == "I am <a>");
    EXPECT_EQ(server.process().await_line("unloaded org/b"), ", to make room for org/a");
}

TEST_F(Models, AClientThatGivesUpWaitingCostsNobodyTheirModel) {
    const Server server = serve(1, {"--queue", "0"});
    const auto running = server.begin(kChat, endless("org/a"));
    server.await_load(1, 0);
    auto first = server.begin(kChat, to("org/b")), second = server.begin(kChat, to("org/b"));
    server.await_load(1, 2);
    EXPECT_TRUE(is_error(server.post(kChat, to("org/c")), 429, {"waiting for models", "--queue"}));
    first.reset();
    second.reset();
    server.await_load(1, 0);
    expect_answer(server, "a");
    EXPECT_TRUE(mentions(server.get("/metrics").body, {"kerf_model_loads_total{model_name=\"org/a\"} 1\n",
                                                       "kerf_model_load_failures_total{model_name=\"org/b\"} 0\n"}));
}

TEST_F(Models, ALoadThatFailsIsThatRequestsErrorAndUnloadsNothing) {
    const Server server = serve(1);
    expect_answer(server, "a");
    fs::rename(folder("b") / "tokenizer.json", cache_.path() / "whole.json");
    std::ofstream(folder("b") / "tokenizer.json") << "{";
    const HttpResponse failed = server.post(kChat, to("org/b"));
    EXPECT_TRUE(is_error(failed, 500, {"org/b could not be loaded", "tokenizer.json"}));
    EXPECT_TRUE(failed.json()["error"]["code"] == "model_load_failed");
    EXPECT_EQ(those(server, "loaded"), "org/a");
    EXPECT_EQ(server.get("/health").status, 200);

    fs::rename(cache_.path() / "whole.json", folder("b") / "tokenizer.json");
    expect_answer(server, "b");
    EXPECT_TRUE(is_error(serve(0).post(kChat, to("org/a")), 500, {"does not fit"}));
}

TEST_F(Models, AStreamThatHasBegunWhileItWaitedFailsInItsOwnProtocol) {
    Server server = serve(1);
    const auto running = server.begin(kChat, endless("org/a"));
    server.await_load(1, 0);
    std::map<std::string, std::unique_ptr<Connection>> waiting;
    for (const char* path : {kChat, "/v1/messages", "/v1/responses"})
        waiting[path] = server.begin(path, to("org/b", R"({"stream": true})"));
    const auto whole = server.begin(kChat, to("org/b"));
    for (const auto& [path, connection] : waiting) EXPECT_EQ(connection->head().status, 200);
    server.await_load(1, 4);

    EXPECT_EQ(server.process().stop(SIGTERM), 0);
    EXPECT_TRUE(is_error(whole->response(), 503, {"shutting down"}));
    EXPECT_TRUE(mentions(waiting[kChat]->rest(), {"\ndata: {\"error\":", "shutting down"}));
    EXPECT_TRUE(mentions(waiting["/v1/messages"]->rest(), {"event: error\n", "api_error", "shutting down"}));
    EXPECT_TRUE(mentions(waiting["/v1/responses"]->rest(), {"event: response.failed\n", "shutting down"}));
}

TEST_F(Models, ClientsThatCompeteForOnePlaceEachGetTheirModelsWholeReply) {
    const Server server = serve(1);
    std::vector<std::future<void>> clients;
    clients.reserve(4);
    for (int client = 0; client < 4; ++client)
        clients.push_back(std::async(std::launch::async, [&server, client] {
            for (int turn = 0; turn < 6; ++turn) expect_answer(server, std::string(1, "abc"[(client + turn) % 3]));
        }));
    for (std::future<void>& client : clients) client.get();
    server.await_load(0, 0);
}

TEST_F(Models, OneThatNobodyUsesIsUnloadedAndComesBack) {
    const Server server = serve(3, {"--idle-unload", "0"});
    auto running = server.begin(kChat, endless("org/a"));
    server.await_load(1, 0);
    expect_answer(server, "b");
    await_state(server, "loaded", "org/a");
    running.reset();
    await_state(server, "loaded", "");
    expect_answer(server, "a");

    const Server patient = serve(3, {"--idle-unload", "100000"});
    expect_answer(patient, "a");
    expect_answer(patient, "b");
    EXPECT_EQ(those(patient, "loaded"), "org/a org/b");
}

TEST_F(Models, TheOneThatTheCommandNamesIsUnloadedTooAndKeepsItsCard) {
    Server server(folder("a"), {"--idle-unload", "0", "--ctx", "100", "--system", "Be brief."});
    EXPECT_EQ(server.process().await_line("unloaded "), folder("a").string() + ", since nobody has used it");
    EXPECT_TRUE(server.get("/v1/models/any").json()["max_model_len"] == 100);
    const HttpResponse response = server.post(kChat, chat("Hi"));
    EXPECT_TRUE(answer_of(response) == "I am <a>");
    EXPECT_TRUE(response.json()["usage"]["prompt_tokens"] ==
                ScriptedModel::prompt({{"system", "Be brief."}, {"user", "Hi"}}).size());
}

TEST(NoModel, FlagsThatConcernOneAreWrongUsage) {
    for (const char* flag : {"--lora", "--mmproj", "--chat-template", "--draft", "--served-model-name"}) {
        const Outcome outcome = run({{KERF_PROGRAM, "serve", "--port", "0", flag, "x"}});
        EXPECT_TRUE(outcome.status == 2 && mentions(outcome.err, {flag, "needs MODEL"})) << outcome;
    }
    EXPECT_EQ(run({{KERF_PROGRAM, "serve", "--port", "0", "--devices", "gpu"}}).status, 2);
    EXPECT_EQ(run({{KERF_PROGRAM, "serve", "", "--port", "0"}}).status, 2);
}

TEST(Room, OnlyWhatIsInTheWayOnAMemoryThatIsShortGoes) {
    using server::Claims, server::must_go;
    using Indices = std::vector<size_t>;
    const auto on = [](const char* memory, uint64_t bytes) {
        return Claims{{memory, {.bytes = bytes, .budget = 100}}};
    };
    const std::vector<Claims> held = {on("cuda:1", 90), on("cuda:0", 10), on("cuda:0", 50), on("cuda:0", 20)};
    EXPECT_EQ(must_go(on("cuda:0", 20), held), Indices{});
    EXPECT_EQ(must_go(on("cuda:0", 21), held), Indices{1});
    EXPECT_EQ(must_go(on("cuda:0", 31), held), Indices{2});
    EXPECT_EQ(must_go(on("cuda:0", 100), held), (Indices{1, 2, 3}));
    EXPECT_EQ(must_go({{"cuda:0", {.bytes = 25, .budget = 100}}, {"cuda:1", {.bytes = 25, .budget = 100}}}, held),
              (Indices{0, 1}));
    EXPECT_EQ(must_go({{"cpu", {.bytes = 1, .budget = 100}}, {"cuda:1", {.bytes = 0, .budget = 80}}}, held), Indices{});
}

}  // namespace
}  // namespace kerf::test
