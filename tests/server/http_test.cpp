// Routes, the protocol and its limits, who is let in, and how the server starts and ends.
#include <csignal>
#include <list>

#include "tests/runtime/scripted_model.h"
#include "tests/server/client.h"
#include "tests/support/mentions.h"

namespace kerf::test {
namespace {

const std::string kBody = R"({"prompt": "a"})";

std::string post_head(std::string_view headers) {
    return http_request("POST", kText, "", text("Host: localhost\r\n{}\r\n", headers));
}

bool is_greeting(const HttpResponse& response) { return response.choice()["text"] == "Hello there!"; }

class Http : public ::testing::Test {
protected:
    Server serve(const Arguments& flags = {}) const { return Server(model_.path(), flags); }

    Outcome run_serve(Arguments flags) const {
        flags.insert(flags.begin(), {KERF_PROGRAM, "serve", model_.path()});
        return run({flags});
    }

    ScriptedModel model_;
};

TEST_F(Http, RoutesAnswerAndOthersAreRefused) {
    const Server server = serve({"--ctx", "100"});
    EXPECT_EQ(server.get("/health?probe=1").body, R"({"status":"ok","running":0,"waiting":0})");
    const Json card = server.get("/v1/models").json()["data"].array("data").at(0);
    EXPECT_TRUE(card["id"] == model_.path() && card["object"] == "model" && card["max_model_len"] == 100)
        << card.dump();
    EXPECT_TRUE(card["facts"]["quantization"] == "F32" && card["facts"]["tools"] == false) << card.dump();
    EXPECT_TRUE(is_error(server.get("/v1/moderations"), 404, {"/v1/moderations", kChat}));
    EXPECT_TRUE(is_error(server.get(kChat), 405, {"POST"}));
    EXPECT_EQ(server.post("/v1/models", 1).headers.at("Allow"), "GET");
}

TEST_F(Http, AServedModelNameIsTheOnlyOneAccepted) {
    const Server server = serve({"--served-model-name", "org/mine"});
    EXPECT_TRUE(server.post(kChat, chat("Hi", R"({"model": "org/mine"})")).json()["model"] == "org/mine");
    EXPECT_TRUE(server.get("/v1/models/org%2Fmine").json()["id"] == "org/mine");
    EXPECT_TRUE(is_error(server.post(kChat, chat("Hi", R"({"model": "other"})")), 404, {"other", "org/mine"}));
    EXPECT_TRUE(is_error(server.get("/v1/models/other"), 404));
}

TEST_F(Http, AConnectionTakesOneRequestAfterAnotherEvenUnasked) {
    const Server server = serve();
    Connection connection(server.port());
    connection.send(http_request("POST", kText, R"({"prompt": "a", "stream": true})") +
                    http_request("POST", kText, "{") + http_request("HEAD", "/health") +
                    http_request("POST", kText, kBody));
    EXPECT_EQ(connection.response().chunks().size(), 4U);
    EXPECT_TRUE(is_error(connection.response(), 400));
    EXPECT_EQ(connection.head().status, 200);
    EXPECT_TRUE(is_greeting(connection.response()));
}

TEST_F(Http, ABodyMayComeInChunksByteByByteOrAfterAGoAhead) {
    const Server server = serve();
    Connection connection(server.port());
    for (const char byte : post_head("Transfer-Encoding: chunked") + "5\r\n{\"pro\r\na\r\nmpt\": \"a\"}\r\n0\r\n\r\n")
        connection.send({&byte, 1});
    EXPECT_TRUE(is_greeting(connection.response()));

    connection.send(post_head("Expect: 100-continue\r\nContent-Length: 15"));
    EXPECT_EQ(connection.head().status, 100);
    connection.send(kBody);
    EXPECT_TRUE(is_greeting(connection.response()));
}

TEST_F(Http, Version1Point0GetsAStreamWithoutChunks) {
    const Server server = serve();
    Connection connection(server.port());
    connection.send(
        "POST /v1/completions HTTP/1.0\r\nContent-Length: 31\r\n\r\n"
        R"({"prompt": "a", "stream": true})");
    EXPECT_FALSE(connection.head().headers.contains("Transfer-Encoding"));
    EXPECT_EQ(HttpResponse{.body = connection.rest()}.chunks().size(), 4U);
}

TEST_F(Http, WhatIsNotHttpIsRefusedAndEndsTheConnection) {
    const Server server = serve();
    for (const std::string& request :
         {std::string("hello\n"), std::string("\x16\x03\x01"), std::string("GET /health HTTP/1.1\r\n\r\n"),
          std::string("GET /health\r\n\r\n"), post_head("Content-Length: -1"), post_head("No colon"),
          post_head("Content-Length: 1\r\nContent-Length: 2"), post_head("Transfer-Encoding: gzip"),
          post_head("Content-Length: 1\r\nTransfer-Encoding: chunked"),
          post_head("Transfer-Encoding: chunked") + "z\r\n"}) {
        Connection connection(server.port());
        connection.send(request);
        EXPECT_TRUE(is_error(connection.response(), 400)) << request;
        EXPECT_EQ(connection.rest(), "");
    }
    EXPECT_TRUE(is_error(server.exchange(post_head("Content-Encoding: gzip")), 415));
}

TEST_F(Http, WhatIsTooLargeIsRefusedWithoutWaitingForIt) {
    const Server server = serve();
    EXPECT_TRUE(is_error(server.exchange(post_head("Content-Length: 16777217")), 413, {"16"}));
    EXPECT_TRUE(is_error(server.exchange(post_head("Transfer-Encoding: chunked") + "1000001\r\n"), 413));
    EXPECT_TRUE(is_error(server.exchange("GET /" + std::string(17'000, 'a')), 431, {"16"}));
    EXPECT_TRUE(is_error(server.exchange(post_head("X: " + std::string(17'000, 'a'))), 431));
    EXPECT_TRUE(is_greeting(server.exchange(http_request("POST", kText, kBody + std::string((16 << 20) - 15, ' ')))));
}

TEST_F(Http, AClientThatStallsIsDropped) {
    const Server server = serve({"--timeout", "1"});
    Connection idle(server.port()), in_head(server.port()), in_body(server.port());
    in_head.send("POST /v1/comp");
    in_body.send(post_head("Content-Length: 15") + "{");
    EXPECT_EQ(idle.rest(), "");
    EXPECT_TRUE(is_error(in_head.response(), 408, {"1 s"}));
    EXPECT_TRUE(is_error(in_body.response(), 408));
}

TEST_F(Http, ConnectionsBeyondTheLimitAreTurnedAwayAndTheOthersGoOn) {
    const Server server = serve({"--timeout", "600"});
    std::list<Connection> open;
    while (open.size() < 400) open.emplace_back(server.port());
    EXPECT_TRUE(is_error(Connection(server.port()).response(), 503, {"400 connections"}));
    open.back().send(http_request("POST", kText, kBody));
    EXPECT_TRUE(is_greeting(open.back().response()));
}

TEST_F(Http, AnApiKeyGuardsAllButHealth) {
    for (const bool by_flag : {true, false}) {
        const Server server =
            by_flag ? serve({"--api-key", "secret"}) : Server(model_.path(), {}, {{"KERF_API_KEY", "secret"}});
        const auto with = [&](const char* credentials) {
            return server.exchange(
                http_request("POST", kText, kBody, text("Host: localhost\r\nAuthorization: {}\r\n", credentials)));
        };
        EXPECT_TRUE(is_greeting(with("Bearer secret")));
        for (const char* wrong : {"Bearer secre", "Bearer secretsecret", "Bearer SECRET", "Bearer ", "secret"})
            EXPECT_TRUE(is_error(with(wrong), 401, {"API key"})) << wrong;
        EXPECT_TRUE(is_error(server.get("/v1/models"), 401));
        EXPECT_EQ(server.get("/health").status, 200);
    }
}

TEST_F(Http, OnLoopbackAForeignHostIsRefusedUnlessAllowed) {
    const Server server = serve({"--allowed-host", "proxy.test"});
    const auto as = [&](const char* host) {
        return server.exchange(http_request("GET", "/v1/models", "", text("Host: {}\r\n", host)));
    };
    for (const char* own : {"localhost:8080", "LOCALHOST", "127.0.0.1:1", "[::1]:8080", "[::1]", "proxy.test:443"})
        EXPECT_EQ(as(own).status, 200) << own;
    for (const char* foreign : {"other.test", "localhost.other.test:8080", "127.0.0.1.other.test", "[::1%other.test]"})
        EXPECT_TRUE(is_error(as(foreign), 403, {"--allowed-host"})) << foreign;
}

TEST_F(Http, OnlyPagesFromAllowedOriginsMayCall) {
    const Server closed = serve(), open = serve({"--cors-origin", "http://app.test"});
    const std::string from_app = "Host: localhost\r\nOrigin: http://app.test\r\n";
    const std::string preflight =
        http_request("OPTIONS", kText, "", from_app + "Access-Control-Request-Headers: authorization\r\n");
    EXPECT_TRUE(is_error(closed.exchange(preflight), 403, {"--cors-origin"}));
    EXPECT_FALSE(closed.exchange(http_request("GET", "/v1/models", "", from_app))
                     .headers.contains("Access-Control-Allow-Origin"));
    // A browser sends this one without asking.
    EXPECT_TRUE(is_error(
        closed.exchange(post_head("Origin: http://app.test\r\nContent-Type: text/plain\r\nContent-Length: 15") + kBody),
        403));

    EXPECT_EQ(open.exchange(preflight).headers.at("Access-Control-Allow-Headers"), "authorization");
    for (const char* body : {R"({"prompt": "a", "stream": true})", "{"})
        EXPECT_EQ(open.exchange(http_request("POST", kText, body, from_app)).headers.at("Access-Control-Allow-Origin"),
                  "http://app.test");
    EXPECT_TRUE(is_error(
        open.exchange(http_request("OPTIONS", kText, "", "Host: localhost\r\nOrigin: http://other.test\r\n")), 403));
}

TEST_F(Http, ATakenPortIsAnError) {
    const Server first = serve();
    const std::string port = std::to_string(first.port());
    const Outcome second = run_serve({"--port", port});
    EXPECT_EQ(second.status, 1);
    EXPECT_TRUE(mentions(second.err, {"kerf: port " + port, "in use", "--port"}));
}

TEST_F(Http, ASignalEndsAnIdleServerWithStatus0) {
    for (const int signal : {SIGTERM, SIGINT}) {
        Server server = serve();
        Connection kept(server.port());
        kept.send(http_request("GET", "/health"));
        EXPECT_EQ(kept.response().status, 200);
        EXPECT_EQ(server.process().stop(signal), 0);
    }
}

TEST_F(Http, TheContextGrowsTowardTheModelsLimitAsMemoryAllows) {
    const auto context = [&](const char* memory) {
        return serve({"--memory", memory})
            .get("/v1/models")
            .json()["data"]
            .array("")
            .at(0)["max_model_len"]
            .integer("");
    };
    // The cache takes 8 MiB at the default context.
    EXPECT_EQ(context("1G"), ScriptedModel::kMaxContext);
    EXPECT_EQ(context("30M"), 32768);
}

TEST_F(Http, AFlagOfVllmOrLlamaCppIsTranslated) {
    for (const auto& [flag, ours] : std::map<std::string, std::string>{{"--tensor-parallel-size", "--devices"},
                                                                       {"-tp", "--devices"},
                                                                       {"-ts", "--split"},
                                                                       {"--max-model-len", "--ctx"},
                                                                       {"--max_model_len=1", "--ctx"},
                                                                       {"--quantization", "--quantize"},
                                                                       {"--kv-cache-dtype", "--kv-cache auto"},
                                                                       {"--gpu-memory-utilization", "--memory"},
                                                                       {"-ngl", "--devices"}}) {
        const Outcome outcome = run_serve({flag, "1"});
        EXPECT_EQ(outcome.status, 2);
        EXPECT_TRUE(mentions(outcome.err, {split(flag, '=')[0] + " is a flag of", ours}));
    }
}

}  // namespace
}  // namespace kerf::test
